//! One target's rules for turning a partial update into a whole image. No I/O.

use std::sync::Arc;

use itertools::Itertools;

use super::past::Past;
use crate::change::{Change, Item, Number, Op, Position, Time, Value, same_name};
use crate::config::{OnDelete, SchemaPolicy};
use crate::error::{Error, Result};
use crate::target::Target;

const NO_ROW: &str = "it updates a row that the table does not have; load a full copy from before the log, and replay the log again";
const ENTERS: &str = "this partial update may make a row match this target, which does not have the row's other columns; \
                      add a target without match that excludes or hashes no more attributes than this one";

pub struct Filler {
    pub target: Arc<Target>,
    /// The columns that decide whether a row belongs.
    matched: Vec<String>,
}

/// A key's past, with an image that hides what the target hides, kept up as the batch goes on.
pub struct Known(Past);

pub enum Filled {
    /// In a mismatch, the update's old values are not those that it replaces.
    Whole {
        change: Change,
        is_mismatch: bool,
    },
    Unfillable {
        change: Change,
        reason: &'static str,
    },
    Unmatched,
    /// The table is already past it.
    Past,
}

impl Filler {
    pub fn new(target: Arc<Target>, has_transform: bool) -> Result<Self> {
        let rules = target.definition();
        let settings = [
            ("effective_time", rules.effective_time.is_some()),
            ("source_column", rules.source_column.is_some()),
            ("a transform", has_transform),
        ];
        match settings.into_iter().find(|(_, is_set)| *is_set) {
            Some((setting, _)) => {
                Err(Error::usage(format!("{setting} does not work with --partial"))
                    .with_hint("remove the setting"))
            }
            None => Ok(Self { matched: rules.selection().attributes(), target }),
        }
    }

    /// The columns outside the key that decide whether a row belongs.
    fn matched_values(&self) -> impl Iterator<Item = &String> {
        let (key, mapping) = (self.target.key().unwrap_or_default(), self.target.mapping());
        let is_key = move |name: &str| {
            key.iter().any(|key| same_name(key, name) || *key == mapping.column_name(name))
        };
        self.matched.iter().filter(move |name| !is_key(name))
    }

    /// Whether an update can bring a row into this target.
    pub fn matches_on_values(&self) -> bool {
        self.matched_values().next().is_some()
    }

    /// `None` if that rests on columns that the change leaves alone.
    fn takes(&self, change: &Change) -> Option<bool> {
        match (&change.new, &change.old) {
            (Some(changed), Some(_)) => self.target.filter().takes(changed, None),
            (whole, _) => self.target.filter().takes(&change.key, whole.as_ref()),
        }
    }

    pub fn surely_takes(&self, change: &Change) -> bool {
        self.takes(change) == Some(true)
    }

    pub fn concealed(&self, change: &Change) -> Result<Change> {
        let mut change = change.clone();
        self.target.conceal(&mut change, &mut |_| {}).map(|()| change)
    }

    pub fn known(&self, mut past: Past) -> Result<Known> {
        past.image =
            past.image.map(|row| self.conceal_row(self.respelled(row, self))).transpose()?;
        Ok(Known(past))
    }

    /// The row as another target had it just before `change`, if that one has all that this one shows.
    pub fn borrow(&self, lender: &Self, known: &Known, change: &Change) -> Option<Item> {
        let privacy = lender.target.privacy();
        let can_lend = !lender.matches_on_values()
            && lender.target.mapping().policy != SchemaPolicy::Fixed
            && self.target.privacy().can_take_rows_of(privacy)
            && self.matched_values().all(|name| privacy.concealment(name).is_none());
        let is_in_step = || {
            known.0.last.as_deref()
                < lender.concealed(change).ok().as_ref().map(|change| change.position.as_str())
        };
        let mut image = known.0.image.clone().filter(|_| can_lend && is_in_step())?;
        for (name, column) in &lender.target.definition().rename {
            image
                .remove(&column.to_lowercase())
                .into_iter()
                .for_each(|value| image.insert(name.into(), value));
        }
        Some(self.respelled(image, lender))
    }

    /// A stored row has its columns' names, and this target's settings name attributes.
    fn respelled(&self, image: Item, owner: &Self) -> Item {
        let (rules, mapping) = (self.target.definition(), owner.target.mapping());
        let names = self.matched.iter().chain(rules.rename.keys());
        let spellings = names.map(|name| (mapping.column_name(name), name.as_str())).collect_vec();
        if spellings.is_empty() {
            return image;
        }
        let spelling = |stored: &str| {
            spellings
                .iter()
                .rev()
                .find(|(column, _)| *column == mapping.column_name(stored))
                .map(|(_, name)| *name)
        };
        image
            .into_iter()
            .map(|(name, value)| (spelling(&name).map_or(name, Into::into), value))
            .collect()
    }

    /// A stored row's values are hashed already, unless it is from before the rule.
    fn conceal_row(&self, mut row: Item) -> Result<Item> {
        let privacy = self.target.privacy();
        privacy.conceal_item(&mut row, &privacy.hashed_paths(), &mut |_| {}).map(|_| row)
    }

    /// What `logged` is to this target. `borrow` gives a row that it may bring in from outside.
    pub fn fill(
        &self,
        logged: &Change,
        known: &Known,
        borrow: impl FnOnce() -> Option<Item>,
    ) -> Result<Filled> {
        if self.target.filter().takes(&logged.key, None) == Some(false) {
            return Ok(Filled::Unmatched);
        }
        let mut change = self.concealed(logged)?;
        let (takes, is_update) = (self.takes(logged), logged.old.is_some());
        let removes = logged.op.removes() || takes == Some(false);
        if self.is_past(&change, &known.0, removes)? {
            return Ok(Filled::Past);
        }
        let stored = known.0.image.as_ref();
        if removes {
            if stored.is_none() && self.matches_on_values() {
                return Ok(Filled::Unmatched);
            }
            return Ok(Filled::Whole {
                change: Change { op: Op::Remove, new: None, old: None, ..change },
                is_mismatch: false,
            });
        }
        if !is_update {
            return Ok(Filled::Whole { change, is_mismatch: false });
        }

        let changed = logged.new.clone().unwrap_or_default();
        let base = match stored {
            Some(stored) => stored.clone(),
            None if !self.matches_on_values() => {
                return Ok(Filled::Unfillable { change, reason: NO_ROW });
            }
            None if !self.matched_values().any(|name| changed.get_in_any_case(name).is_some()) => {
                return Ok(Filled::Unmatched);
            }
            None => match borrow() {
                Some(row) if self.target.filter().takes(&changed, Some(&row)) != Some(true) => {
                    return Ok(Filled::Unmatched);
                }
                Some(row) => self.conceal_row(row)?,
                None => return Ok(Filled::Unfillable { change, reason: ENTERS }),
            },
        };
        // An old image would claim to prove what changed, and a partial one cannot.
        let replaced = change.old.take().unwrap_or_default();
        let (image, is_mismatch) =
            self.overlay(base, change.new.take().unwrap_or_default(), &replaced);
        Ok(Filled::Whole { change: Change { new: Some(image), ..change }, is_mismatch })
    }

    /// Refuses a change that is behind the table and yet cannot have been applied.
    fn is_past(&self, change: &Change, past: &Past, removes: bool) -> Result<bool> {
        let (position, Some(last)) = (change.position.as_str(), past.last.as_deref()) else {
            return Ok(false);
        };
        let refusal = |cause: &str| Error::input(cause).at(&change.record);
        if Position::differ_only_in_content(position, last) {
            return Err(refusal("the table has another change of this key at the same time and at the same position in its log")
                .with_hint("replay this log together with the one before it, or pass a --sequence-column that tells them apart"));
        }
        let leaves_no_trace = removes && self.target.definition().on_delete == OnDelete::Ignore;
        let is_whole_row = !removes && change.old.is_none();
        if position < last
            && !leaves_no_trace
            && past.applied.as_ref().is_some_and(|applied| applied.lacks(position, is_whole_row))
        {
            return Err(refusal("the log is out of order: the table has a later change of this key, and never had this one")
                .with_hint("partial logs build on each other: replay them oldest first into a new table, or repair this one with `dynaberg backfill`"));
        }
        Ok(position <= last)
    }

    /// `changed` laid over `base`, and whether `base` had other values than `replaced`.
    fn overlay(&self, base: Item, changed: Item, replaced: &Item) -> (Item, bool) {
        let column = |name: &str| self.target.mapping().column_name(name);
        let touched = changed.iter().map(|(name, _)| column(name)).collect_vec();
        let (gone, kept): (Vec<_>, Vec<_>) =
            base.into_iter().partition(|(name, _)| touched.contains(&column(name)));
        let was = |name: &str, value: &Value| {
            gone.iter().any(|(stored, was)| column(stored) == column(name) && is_same(was, value))
        };
        let is_mismatch = replaced.iter().any(|(name, value)| !was(name, value));
        (
            kept.into_iter()
                .chain(changed.into_iter().filter(|(_, value)| !value.is_null()))
                .collect(),
            is_mismatch,
        )
    }

    pub fn remember(&self, change: &Change, known: &mut Known) {
        if self.target.mapping().removal(change.op) != Some(OnDelete::Ignore) {
            known.0.image = change.new.clone();
        }
    }
}

/// A column gives back `12.50` as `12.5`, and a time in its own spelling. Nested values are not compared.
fn is_same(stored: &Value, logged: &Value) -> bool {
    let (a, b) = (stored.to_text(), logged.to_text());
    matches!(logged, Value::Map(_) | Value::List(_))
        || a == b
        || (matches!(stored, Value::Bool(_)) && a.eq_ignore_ascii_case(&b))
        || Number::parse(&a).is_some_and(|a| Some(a) == Number::parse(&b))
        || Time::parse(&a).is_some_and(|a| Some(a) == Time::parse(&b))
}
