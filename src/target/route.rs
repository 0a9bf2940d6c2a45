//! Which targets take a record.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::filter::{Filter, Glob};
pub(super) use super::steps::Steps;
use super::steps::{Match, hidden_attribute};
use super::{Privacy, Routed, Target, Transform, transformed, unparsed};
use crate::change::{Change, Entry, Op, Record, Rejected, Routing, Step};
use crate::config::{Definition, TableName};
use crate::error::{Error, Result};
use crate::schema::ColumnMapping;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Changes,
    /// The items of a full copy. One that does not match is left out, and is no removal.
    Items,
}

pub(super) struct Route {
    pub sources: Vec<Glob>,
    pub filter: Filter,
    /// A logged image that was filled from a stored row has its columns' names.
    pub log_filter: Filter,
    /// An attribute that `match` or an exception names, and that is concealed afterwards.
    pub hidden_match: Option<String>,
    pub unstored_time_column: Option<String>,
    pub takes_only_its_log: bool,
    /// The other table whose log it takes.
    pub rebuilds: Option<(String, Steps)>,
}

impl Route {
    /// For records of the source tables that these patterns name, and for the table's own log.
    pub fn new(
        rules: &Definition,
        sources: &[String],
        privacy: &Privacy,
        names: &ColumnMapping,
    ) -> Self {
        let selection = rules.selection();
        Self {
            sources: sources.iter().map(|pattern| Glob::new(pattern)).collect(),
            filter: Filter::of(&selection, &|_| None),
            log_filter: Filter::of(&selection, &|name| Some(names.column_name(name))),
            hidden_match: hidden_attribute(&selection, privacy),
            unstored_time_column: None,
            takes_only_its_log: false,
            rebuilds: None,
        }
    }
}

pub struct Routes {
    /// In the targets' order.
    pub shares: Vec<Routed>,
    /// The places of the source's records whose item matches none of the targets that read them.
    pub matched_no_target: Vec<usize>,
    /// How many others no target took: those of other source tables, and logged ones.
    pub left_out: u64,
}

pub fn route(
    targets: &[Arc<Target>],
    entries: Vec<Entry>,
    input: Input,
    transform: Option<&dyn Transform>,
) -> Result<Routes> {
    let hides_anything = targets.iter().any(|target| !target.privacy.is_empty());
    let mut shares = targets.iter().map(Routed::new).collect_vec();
    if let [only] = &mut shares[..] {
        only.changes.reserve(entries.len());
    }
    let (mut takers, mut matched_no_target, mut left_out) = (Vec::new(), Vec::new(), 0);
    for (place, mut entry) in entries.into_iter().enumerate() {
        if let Some(transform) = transform {
            entry = entry.and_then(|change| transformed(transform, change, hides_anything));
        } else if let Ok(change) = &entry
            && change.record.routing.is_some()
            && change.record.step() != Step::Routed
            && targets.iter().any(|it| it.definition.transform && it.reads(&change.record))
        {
            let reason = "it needs the table's transform, which this program does not have";
            entry = Err(Rejected::of(change, reason.to_owned()));
        }
        let mut change = match entry {
            Ok(change) => change,
            Err(rejected) => {
                left_out += u64::from(!targets.iter().any(|it| it.reads(&rejected.record)));
                unparsed::route(&rejected, targets, &mut shares)?;
                continue;
            }
        };
        if hides_anything {
            change.record.json = Bytes::new();
        }
        let mut is_set_aside = false;
        for (at, target) in targets.iter().enumerate() {
            match target.op_for(&change, input, targets.len() == 1)? {
                Taken::As(op, steps) => takers.push((at, op, steps)),
                Taken::Not => shares[at].unmatched += 1,
                Taken::InDoubt(reason) => {
                    is_set_aside = true;
                    shares[at].reject(Rejected::of(&change, reason))?;
                }
            }
        }
        // An update that only removes its item from targets leaves it stored nowhere.
        if !is_set_aside && takers.iter().all(|(_, op, _)| op.removes() && !change.op.removes()) {
            let record = &change.record;
            if record.routing.is_none() && targets.iter().any(|target| target.reads(record)) {
                matched_no_target.push(place);
            } else {
                left_out += u64::from(takers.is_empty());
            }
        }
        let copies = std::iter::repeat_n(change, takers.len());
        for ((at, op, steps), change) in takers.drain(..).zip(copies) {
            if hides_anything && op.removes() && change.record.routing.is_none() {
                check_doubtful_removal(&targets[at], targets, &change)?;
            }
            shares[at].add(change, op, steps)?;
        }
    }
    Ok(Routes { shares, matched_no_target, left_out })
}

/// Records from a table's own folders are that table's, whichever table their lines name.
pub fn mark_as_logged_for(table: &TableName, entries: &mut [Entry]) {
    let table = Some(table.to_string().into());
    for entry in entries {
        let (Ok(Change { record, .. }) | Err(Rejected { record, .. })) = entry;
        if let Some(routing) = record.routing.as_mut().filter(|it| it.table != table) {
            *routing = Arc::new(Routing { table: table.clone(), ..Routing::clone(routing) });
        }
    }
}

enum Taken {
    As(Op, Steps),
    Not,
    InDoubt(String),
}

impl Target {
    /// As [`route`], for this target alone.
    pub fn route(
        self: &Arc<Self>,
        entries: Vec<Entry>,
        input: Input,
        transform: Option<&dyn Transform>,
    ) -> Result<Routed> {
        let mut routes = route(std::slice::from_ref(self), entries, input, transform)?;
        Ok(routes.shares.pop().unwrap_or_else(|| Routed::new(self)))
    }

    /// Whether it takes records from where this one came.
    pub fn reads(&self, record: &Record) -> bool {
        self.steps_for(record).is_some()
    }

    fn steps_for(&self, record: &Record) -> Option<Steps> {
        let Route { sources, takes_only_its_log, rebuilds, .. } = &self.route;
        let steps = match record.routing.as_ref().map(|routing| routing.table.as_deref()) {
            Some(table) if table == self.routing.table.as_deref() => Steps::FOR_ITS_OWN_LOG,
            _ if *takes_only_its_log => return None,
            None => Steps::FOR_THE_SOURCE,
            Some(None) => Steps::FOR_AN_UNKNOWN_LOG,
            Some(Some(table)) => rebuilds.as_ref().filter(|(name, _)| name == table)?.1,
        };
        // A record that names no source is taken to be from the one that the user meant.
        let is_taken = |name: &Arc<str>| sources.iter().any(|glob| glob.matches(name));
        (!steps.sources || sources.is_empty() || record.source_table.as_ref().is_none_or(is_taken))
            .then_some(steps)
    }

    fn op_for(&self, change: &Change, input: Input, is_only_target: bool) -> Result<Taken> {
        let (record, Route { filter, log_filter, hidden_match, .. }) =
            (&change.record, &self.route);
        let filter = if record.step() == Step::Routed { log_filter } else { filter };
        let Some(steps) = self.steps_for(record) else {
            return Ok(Taken::Not);
        };
        // A dead letter may never have been matched, and may have been edited since.
        let is_unrouted_letter = record.routing.is_some() && record.step() != Step::Routed;
        let matches = if is_unrouted_letter { Match::UnlessHidden } else { steps.matches };
        let op = match (matches, hidden_match) {
            (Match::UnlessHidden, Some(name)) if record.step() == Step::Read => {
                return Ok(Taken::InDoubt(format!(
                    "it is not known to match the target, and its {name} is hashed or excluded; repair the item with `dynaberg backfill`"
                )));
            }
            (Match::UnlessHidden, Some(name)) if !is_unrouted_letter && !is_only_target => {
                return Err(Error::usage(format!("{record} is from a log, where {name} is hashed or excluded, so match cannot choose its target"))
                    .with_hint("choose the target with --table"));
            }
            (Match::Skip, _) | (Match::UnlessHidden, Some(_)) => Some(change.op),
            _ if input == Input::Items => filter.takes_new_image(change).then_some(change.op),
            _ => filter.op_for(change),
        };
        Ok(op.map_or(Taken::Not, |op| Taken::As(op, steps)))
    }
}

/// A removal of an item that may never have been in the target still stores its key there.
fn check_doubtful_removal(target: &Target, all: &[Arc<Target>], change: &Change) -> Result<()> {
    let hashes_key = |target: &Target| target.privacy.hashes_part_of(&change.key);
    if target.route.filter.takes(&change.key, change.old.as_ref()).is_some()
        || hashes_key(target)
        || !all.iter().any(|other| hashes_key(other))
    {
        return Ok(());
    }
    Err(Error::usage(format!("{} has no old image, so a target that does not hash its key would store the key that another hashes", change.record))
        .with_hint("hash the key in every target, match on the key alone, or use the view type NEW_AND_OLD_IMAGES"))
}
