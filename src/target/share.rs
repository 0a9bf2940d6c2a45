//! A record in the form that a target stores: dated, concealed, and marked as that target's.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::route::Steps;
use super::{Target, unparsed};
use crate::change::{Change, Op, Record, Rejected, Routing, Step, Time, attribute_time};
use crate::error::{Error, Result};

/// One target's share of a batch, with nothing private left in it.
#[derive(Clone)]
pub struct Routed {
    pub target: Arc<Target>,
    pub changes: Vec<Change>,
    pub rejected: Vec<Rejected>,
    pub unmatched: u64,
    /// Records that were dropped because they are from before their key's erasure.
    pub erased: u64,
    /// Those that [`Routed::concealed_for`] has dropped since, which `erased` does not count.
    pub erased_in_flight: u64,
    /// The paths of `exclude` and `hash` that an item had. `None` before the first source image.
    pub private_paths_met: Option<BTreeSet<String>>,
}

impl Routed {
    pub fn new(target: &Arc<Target>) -> Self {
        let (changes, rejected, private_paths_met) = Default::default();
        let (target, unmatched, erased, erased_in_flight) = (target.clone(), 0, 0, 0);
        Self { target, changes, rejected, unmatched, erased, erased_in_flight, private_paths_met }
    }

    pub(super) fn reject(&mut self, mut rejected: Rejected) -> Result<()> {
        match self.target.admits_unparsed(&mut rejected.record)? {
            true => self.rejected.push(rejected),
            false => self.erased += 1,
        }
        Ok(())
    }

    pub(super) fn add(&mut self, mut change: Change, op: Op, steps: Steps) -> Result<()> {
        let target = &self.target;
        // A new table is marked with its key's secret, even if the keys come hashed from a log.
        if change.record.routing.is_some() && target.privacy.hashes_part_of(&change.key) {
            target.privacy.check_secret()?;
        }
        if op != change.op {
            // The image from outside this target is not ours to keep.
            *(if op.removes() { &mut change.new } else { &mut change.old }) = None;
            (change.op, change.record.json) = (op, Bytes::new());
        }
        if !target.admits(&mut change)? {
            self.erased += 1;
            return Ok(());
        }
        let date_attribute = target.definition.effective_time.as_ref();
        if let Some(position) = change.position.before_backdating()
            && (steps.dates || date_attribute.is_none())
        {
            change.position = position;
        }
        let date_attribute = date_attribute.filter(|_| !change.position.is_backdated());
        let date = date_attribute.map(|name| effective_time(&change, name));
        target.add_source_column(&mut change)?;
        if change.record.routing.is_none() && change.new.is_some() {
            self.private_paths_met.get_or_insert_default();
        }
        target.conceal(&mut change, &mut |path| {
            if let Some(met) = self.private_paths_met.as_mut().filter(|met| !met.contains(path)) {
                met.insert(path.to_owned());
            }
        })?;
        match date.transpose() {
            Ok(date) => {
                date.into_iter().for_each(|date| change.position = change.position.backdated(date));
                self.changes.push(change);
            }
            Err(reason) => self.rejected.push(Rejected::of(&change, reason)),
        }
        Ok(())
    }

    /// The share as `target` must store it, if the table's privacy has tightened or keys were
    /// erased since routing.
    pub fn concealed_for(&self, target: &Arc<Target>) -> Result<Cow<'_, Self>> {
        if self.target.hides_the_same_as(target) {
            return Ok(Cow::Borrowed(self));
        }
        let mut share = Self { target: target.clone(), ..self.clone() };
        for change in std::mem::take(&mut share.changes) {
            share.changes.extend(target.as_stored_now(change)?);
        }
        for rejected in std::mem::take(&mut share.rejected) {
            share.rejected.extend(target.rejected_as_stored_now(rejected)?);
        }
        let records = |it: &Self| (it.changes.len() + it.rejected.len()) as u64;
        share.erased_in_flight += records(self) - records(&share);
        Ok(Cow::Owned(share))
    }
}

impl Target {
    /// Whether both have the same `exclude`, `hash` and erasures.
    pub fn hides_the_same_as(&self, other: &Self) -> bool {
        self.privacy.has_rules_of(&other.privacy)
            && self.definition.erasures == other.definition.erasures
    }

    /// Takes out what is not stored, and marks the change as this target's.
    pub fn conceal(&self, change: &mut Change, on_match: &mut dyn FnMut(&str)) -> Result<()> {
        if let Some((image, name)) = change.new.as_mut().zip(self.unstored_time_column()) {
            image.remove_in_any_case(name);
        }
        // The source table's name is no value of the item, so no path reaches it.
        let column = self.definition.source_column.as_deref();
        let source = column.and_then(|column| change.key.remove(column));
        self.privacy.conceal(change, on_match)?;
        column.zip(source).into_iter().for_each(|(name, it)| change.key.insert(name.into(), it));
        change.record.routing = Some(self.routing_after(&change.record, Step::Routed));
        Ok(())
    }

    /// What these rules leave of a change that earlier rules of this table have routed.
    pub fn as_stored_now(&self, mut change: Change) -> Result<Option<Change>> {
        change.record.json = Bytes::new();
        let is_admitted = self.admits(&mut change)?;
        self.conceal(&mut change, &mut |_| {})?;
        Ok(is_admitted.then_some(change))
    }

    /// As [`Target::as_stored_now`], for what can be read of a record that is set aside.
    pub fn rejected_as_stored_now(&self, mut rejected: Rejected) -> Result<Option<Rejected>> {
        if !self.admits_unparsed(&mut rejected.record)? {
            return Ok(None);
        }
        unparsed::conceal(&self.privacy, &mut rejected);
        let step = rejected.record.step();
        rejected.record.routing = Some(self.routing_after(&rejected.record, step));
        Ok(Some(rejected))
    }

    pub(super) fn routing_after(&self, record: &Record, step: Step) -> Arc<Routing> {
        let own = &self.routing;
        if step == own.step && record.hashed().iter().all(|path| own.hashed.contains(path)) {
            return own.clone();
        }
        let hashed = own.hashed.iter().chain(record.hashed()).unique().cloned().collect();
        Arc::new(Routing { table: own.table.clone(), hashed, step })
    }

    fn add_source_column(&self, change: &mut Change) -> Result<()> {
        let Some(column) = &self.definition.source_column else {
            return Ok(());
        };
        let Some(source) = change.record.source_table.as_deref() else {
            let cause =
                format!("{} does not name its table, which source_column needs", change.record);
            return Err(Error::input(cause)
                .with_hint("use records that have an eventSourceARN or a tableName"));
        };
        // A logged change has it already.
        if change.key.get_in_any_case(column).is_some_and(|value| *value != source.into()) {
            return Err(Error::usage(format!(
                "source_column {column} is also an attribute of the key"
            ))
            .with_hint("choose another name"));
        }
        change.key.insert(column.into(), source.into());
        Ok(())
    }
}

/// A removal has no date of its own: it takes effect when it happened, and not before the image it removes.
fn effective_time(change: &Change, name: &str) -> Result<Time, String> {
    let image = change.new.as_ref().or(change.old.as_ref());
    let value = change.key.get_in_any_case(name).or_else(|| image?.get_in_any_case(name));
    let time = value.and_then(attribute_time);
    if change.op.removes() {
        return Ok(change.position.time().max(time.unwrap_or(Time::MIN)));
    }
    time.ok_or_else(|| {
        format!("its effective_time attribute {name} is not ISO 8601 or a time since 1970")
    })
}
