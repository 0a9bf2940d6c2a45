//! The plan of an `alter`, as people read it. No I/O.

use itertools::Itertools;
use serde::Serialize;

use super::columns::ColumnChanges;
use super::convert::Effects;
use crate::config::Definition;
use crate::engine::{AlteredColumn, Origin};
use crate::schema::table::PREFIX;
use crate::schema::{NewField, Table};
use crate::target::{Privacy, changed_rules};

/// What a step rewrites.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Size {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub description: String,
    #[serde(flatten)]
    pub rewrites: Size,
    pub destroys_values: bool,
}

pub struct Findings<'a> {
    pub old: &'a Table,
    pub stored: &'a Definition,
    pub new: &'a Definition,
    pub changes: &'a ColumnChanges,
    pub columns: &'a [AlteredColumn],
    pub effects: Effects,
    pub whole: Size,
    /// The files that have rescued values.
    pub rescued: Size,
}

impl Findings<'_> {
    /// The steps share one rewrite, so their sizes do not add up.
    pub fn steps(&self) -> Vec<Step> {
        let step = |description, rewrites| Step { description, rewrites, destroys_values: false };
        let destroying =
            |description, rewrites| Step { description, rewrites, destroys_values: true };
        let Effects { filled, filled_from_columns, newly_rescued, rounded_values, .. } =
            self.effects;
        let mut steps = self.column_steps().map(|(text, size)| step(text, size)).collect_vec();
        if newly_rescued > 0 {
            let text = format!("rescue the values that do not fit, in {}", rows(newly_rescued));
            steps.push(step(text, Size::default()));
        }
        let filling = if filled_from_columns > 0 { self.whole } else { self.rescued };
        if filled > 0 {
            steps.push(step(
                format!("fill columns from what is stored, in {}", rows(filled)),
                filling,
            ));
        }
        if rounded_values > 0 {
            steps.push(destroying(format!("round {rounded_values} stored value(s)"), self.rescued));
        }
        for path in &self.new.alterations.unscrubbed {
            let action = if self.new.exclude.contains(path) { "remove" } else { "hash" };
            steps.push(destroying(format!("{action} {path} wherever it is stored"), self.whole));
        }
        steps.extend(self.rule_steps().map(|text| step(text, Size::default())));
        steps
    }

    fn column_steps(&self) -> impl Iterator<Item = (String, Size)> {
        let data = self.columns.iter().filter(|it| !it.column.name.starts_with(PREFIX));
        data.flat_map(move |AlteredColumn { column, origin }| {
            let (name, kind, free) = (&column.name, &column.kind, Size::default());
            let sources = self.old.columns.iter().filter(|it| self.changes.new_name(it) == name);
            let mut steps = Vec::new();
            match (origin, &sources.collect_vec()[..]) {
                (_, []) => steps.push((format!("add column {name} {kind}"), free)),
                (origin, [old]) => {
                    if old.name != *name {
                        steps.push((format!("rename column {} to {name}", old.name), free));
                    }
                    if let Origin::Converted(_) = origin {
                        steps.push((
                            format!("convert {name} from {} to {kind}", old.kind),
                            self.whole,
                        ));
                    } else {
                        let added = |it: NewField| (format!("add field {it} {}", it.kind), free);
                        steps.extend(NewField::between(old, kind).into_iter().map(added));
                    }
                }
                (_, several) => {
                    let names = several.iter().map(|it| &it.name).join(" and ");
                    steps.push((format!("join columns {names} as {name} {kind}"), self.whole));
                }
            }
            steps
        })
    }

    fn rule_steps(&self) -> impl Iterator<Item = String> {
        let Self { stored, new, .. } = *self;
        let privacy = Privacy::new(new, None);
        let is_gone =
            move |path: &&String| !privacy.lists(path, false) && !privacy.lists(path, true);
        let excluded = stored.exclude.iter().filter(is_gone.clone()).map(|path| {
            format!("stop excluding {path}; stored rows lack it, and only a backfill brings its current values")
        });
        let hashed = stored.hash.iter().filter(is_gone).map(|path| {
            format!("stop hashing {path}; stored hashes cannot be turned back, and new values are stored in clear")
        });
        // The other steps say what becomes of these.
        let Definition { exclude, hash, .. } = new.clone();
        let changed = changed_rules(&Definition { exclude, hash, ..stored.clone() }, new);
        let changed = changed.into_iter().filter(|line| !line.starts_with("rename "));
        excluded.chain(hashed).chain(changed.map(|line| format!("record that {line}")))
    }
}

fn rows(count: u64) -> String {
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { "row" } else { "rows" })
}
