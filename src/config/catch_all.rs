//! `catch_all`: gives a target what it must know of the config's other targets.

use itertools::Itertools;

use super::{Definition, Glob, Naming, Selection, TargetConfig};
use crate::error::{Error, Result};

/// `targets` are all of the config's. Catch-alls take nothing from each other, so that the same
/// items can go to a mirror and to a history.
pub(super) fn settle(targets: &mut [TargetConfig]) -> Result<()> {
    let others = targets.iter().filter(|target| !target.catch_all).cloned().collect_vec();
    for target in targets.iter_mut().filter(|target| target.catch_all) {
        for other in &others {
            if !reads_the_same_sources(target, other)? {
                continue;
            }
            if other.selection() == Selection::default() {
                return Err(Error::usage(format!(
                    "{} has no match, so it takes every item and leaves none for catch_all",
                    name(other)
                ))
                .with_hint("give it a match, or remove the catch-all"));
            }
            follow_names(target, other)?;
            target.taken_by_others.push(other.selection());
            let TargetConfig { exclude, hash, rename, columns, names, .. } = other.clone();
            let (names, rest) = (names.unwrap_or_default(), Definition::default());
            target.hidden_by_others.push(Definition {
                exclude,
                hash,
                rename,
                columns,
                names,
                ..rest
            });
        }
        // The order of the config's targets must not change the stored definition.
        target.taken_by_others.sort();
        target.taken_by_others.dedup();
    }
    Ok(())
}

/// Under snake_case the path `home_phone` also hides `homePhone`, and so it must in the catch-all.
fn follow_names(catch_all: &mut TargetConfig, other: &TargetConfig) -> Result<()> {
    let hides_anything = !other.exclude.is_empty() || !other.hash.is_empty();
    if other.names != Some(Naming::SnakeCase) || !hides_anything {
        return Ok(());
    }
    if *catch_all.names.get_or_insert(Naming::SnakeCase) == Naming::SnakeCase {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{} hides attributes by their snake_case names, which would not hide them in the catch-all {}",
        name(other),
        name(catch_all)
    ))
    .with_hint("set names = \"snake_case\" in the catch-all"))
}

/// Whether `other` reads all of the catch-all's source tables, or else none of them.
fn reads_the_same_sources(catch_all: &TargetConfig, other: &TargetConfig) -> Result<bool> {
    let any = ["*".to_owned()];
    let [ours, theirs] =
        [catch_all, other].map(|it| if it.sources.is_empty() { &any[..] } else { &it.sources });
    if ours.iter().all(|ours| theirs.iter().any(|theirs| Glob::new(theirs).matches(ours))) {
        return Ok(true);
    }
    if !ours.iter().cartesian_product(theirs).any(|(ours, theirs)| overlap(ours, theirs)) {
        return Ok(false);
    }
    Err(Error::usage(format!(
        "{} reads only some of the source tables of the catch-all {}",
        name(other),
        name(catch_all)
    ))
    .with_hint("give the catch-all the same sources, and each other source a catch-all of its own"))
}

/// Whether some name matches both patterns.
fn overlap(a: &str, b: &str) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    match (ends(a), ends(b)) {
        (Some((a_start, a_end)), Some((b_start, b_end))) => {
            (a_start.starts_with(b_start) || b_start.starts_with(a_start))
                && (a_end.ends_with(b_end) || b_end.ends_with(a_end))
        }
        _ => Glob::new(a).matches(b) || Glob::new(b).matches(a),
    }
}

fn name(target: &TargetConfig) -> String {
    target.table.iter().join("")
}
