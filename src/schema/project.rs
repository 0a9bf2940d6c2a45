//! Changes to the typed batch that both engines take, so that bad values are found once, before any SQL.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_select::take::take;
use foldhash::{HashMap, HashMapExt};
use itertools::{EitherOrBoth, Itertools};

use super::fit::Fitting;
use super::keys::{KeyBuilder, comparable_rows};
use super::table::{DELETED, GONE, OPENS, POSITION, RESCUED, RESCUED_HASH};
use super::{Cell, Column, ColumnBuilder, Shape, Table, arrow_schema};
use crate::change::versions::Closure;
use crate::change::{Change, Item, Op, Text, Time, Value, short_hash};
use crate::config::{Mode, OnDelete, SchemaPolicy};
use crate::error::{Error, Result};

pub struct Projected {
    /// As `engine::Write::Merge` takes it, but perhaps empty.
    pub batch: RecordBatch,
    /// For each row of the batch, the index of its change.
    pub origins: Vec<usize>,
    /// The index of each change that cannot be applied, and why.
    pub refused: Vec<(usize, String)>,
    /// How many values were rescued, by attribute.
    pub rescued: BTreeMap<Text, u64>,
    /// How many values were dropped under `schema = "fixed"`, by attribute.
    pub dropped: BTreeMap<Text, u64>,
}

pub fn project(table: &Table, shape: &Shape, changes: &[&Change]) -> Result<Projected> {
    let mut keys = KeyBuilder::new(table, shape);
    let (mut accepted, mut refused) = (Vec::with_capacity(changes.len()), Vec::new());
    for (index, change) in changes.iter().enumerate() {
        match keys.append(&change.key, change.record.untyped) {
            Ok(()) => accepted.push(index),
            Err(reason) => refused.push((index, reason)),
        }
    }
    let keys = keys.finish()?;
    let order = surviving(&keys, |row| changes[accepted[row]], table.format.mode)?;
    let origins = order.iter().map(|row| accepted[*row as usize]).collect_vec();

    // Changes lie in memory in the order that they were read, and are far quicker to visit in it.
    let mut places = vec![None; accepted.len()];
    (0..).zip(&order).for_each(|(place, row)| places[*row as usize] = Some(place));
    let (mut rows, mut written_at) = (RowWriter::new(table, shape), vec![0; order.len()]);
    let survivors = accepted.iter().zip(places).filter_map(|(index, place)| Some((index, place?)));
    for (row, (index, place)) in (0..).zip(survivors) {
        rows.append(changes[*index])?;
        written_at[place] = row;
    }
    let (rescued, dropped) = (rows.counts(|slot| slot.rescued), rows.counts(|slot| slot.dropped));
    let mut arrays = rows.finish()?;
    let (order, written_at) = (UInt32Array::from(order), UInt32Array::from(written_at));
    for values in arrays.values_mut() {
        *values = take(values, &written_at, None)?;
    }
    for (column, values) in table.key_columns().zip(keys.columns()) {
        arrays.insert(column.name.clone(), take(values, &order, None)?);
    }
    let columns = table.batch_columns();
    let arrays = columns.iter().filter_map(|column| arrays.remove(&column.name)).collect();
    Ok(Projected {
        batch: RecordBatch::try_new(arrow_schema(&columns), arrays)?,
        origins,
        refused,
        rescued,
        dropped,
    })
}

/// The rows of `keys` that count, by key and position: the last one read at each position,
/// and in a mirror only each key's newest.
fn surviving<'a>(
    keys: &RecordBatch,
    change: impl Fn(usize) -> &'a Change,
    mode: Mode,
) -> Result<Vec<u32>> {
    let keys = comparable_rows(keys.columns())?;
    let count = u32::try_from(keys.num_rows()).map_err(Error::failed)?;
    let key = |row: u32| keys.row(row as usize).data();
    let position = |row: u32| &change(row as usize).position;
    // Most comparisons are settled by a number, without a visit to the key or the change.
    let shared = (0..count).fold(usize::MAX, |shared, row| {
        key(0).iter().zip(key(row)).take(shared).take_while(|(a, b)| a == b).count()
    });
    let head = |row: u32| {
        let bytes = key(row)[shared..].iter().chain(&[0; 8]).take(8);
        bytes.fold(0, |head, byte| head << 8 | u64::from(*byte))
    };
    let mut order = (0..count).map(|row| (head(row), row)).collect_vec();
    order.sort_unstable_by_key(|(head, _)| Reverse(*head));
    for alike in order.chunk_by_mut(|a, b| a.0 == b.0) {
        alike.sort_unstable_by_key(|(_, row)| Reverse((key(*row), position(*row), *row)));
    }
    order.dedup_by(|(older_head, older), (newer_head, newer)| {
        (older_head == newer_head && key(*older) == key(*newer))
            && (mode == Mode::Upsert || position(*older) == position(*newer))
    });
    Ok(order.into_iter().rev().map(|(_, row)| row).collect())
}

/// Which of the attributes that meet in one column gets it. Among equals, the lowest by bytes does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Renamed,
    ExactName,
    MappedName,
}

/// What becomes of one attribute, and how often.
struct Slot {
    name: Text,
    /// Among the value columns. `None` also for one that meets a key column, which the key wins.
    column: Option<(usize, Claim)>,
    drops: bool,
    tracked: bool,
    rescued: u64,
    dropped: u64,
}

struct ValueColumn {
    name: String,
    fitting: Fitting,
    builder: ColumnBuilder,
}

/// Builds every column of the batch but the key.
struct RowWriter<'a> {
    table: &'a Table,
    shape: &'a Shape,
    columns: Vec<Column>,
    values: Vec<ValueColumn>,
    own: Vec<(String, ColumnBuilder)>,
    slots: Vec<Slot>,
    slot_by_name: HashMap<&'a str, usize>,
    /// For the row at hand, the slot and value that hold each value column.
    holders: Vec<Option<(usize, Claim, &'a Value)>>,
    now: Time,
}

impl<'a> RowWriter<'a> {
    fn new(table: &'a Table, shape: &'a Shape) -> Self {
        let columns = table
            .data_columns()
            .filter(|column| !table.is_key(&column.name))
            .cloned()
            .collect_vec();
        let value_column = |column: &Column| ValueColumn {
            name: column.name.clone(),
            fitting: Fitting { unit: shape.unit(&column.name), one_spelling: false },
            builder: ColumnBuilder::new(&column.kind),
        };
        let own = table.batch_columns().into_iter().skip(table.data_columns().count());
        Self {
            values: columns.iter().map(value_column).collect(),
            own: own.map(|column| (column.name, ColumnBuilder::new(&column.kind))).collect(),
            holders: vec![None; columns.len()],
            slots: Vec::new(),
            slot_by_name: HashMap::new(),
            now: Time::now(),
            table,
            shape,
            columns,
        }
    }

    fn slot(&mut self, name: &'a Text) -> usize {
        *self.slot_by_name.entry(name).or_insert_with(|| {
            let column_name = self.shape.column_name(name);
            let claim = match self.shape.renamed(name) {
                Some(_) => Claim::Renamed,
                None if *name == column_name => Claim::ExactName,
                None => Claim::MappedName,
            };
            let column = self.shape.locate(name, &self.columns);
            let drops = self.shape.policy == SchemaPolicy::Fixed
                && self.shape.locate(name, &self.table.columns).is_none();
            let tracked = !drops
                && self
                    .table
                    .tracking
                    .includes(column.map_or(&column_name, |at| &self.columns[at].name));
            self.slots.push(Slot {
                name: name.clone(),
                column: column.map(|at| (at, claim)),
                drops,
                tracked,
                rescued: 0,
                dropped: 0,
            });
            self.slots.len() - 1
        })
    }

    fn append(&mut self, change: &'a Change) -> Result<()> {
        let rescued = self.append_values(change)?;
        let as_item = |values: &mut dyn Iterator<Item = &(usize, &Value)>| {
            rescued.first()?;
            let item: Item = values
                .map(|(slot, value)| (self.slots[*slot].name.clone(), (*value).clone()))
                .collect();
            (!item.is_empty()).then(|| item.to_dynamodb_json())
        };
        let all_rescued = as_item(&mut rescued.iter());
        let tracked_rescued =
            as_item(&mut rescued.iter().filter(|(slot, _)| self.slots[*slot].tracked));
        let removal = self.shape.removal(change.op);
        let is_flagged = removal == Some(OnDelete::Flag);
        let closure = if change.op == Op::Expire { Closure::Expiry } else { Closure::Delete };
        let is_gone = removal.is_some() && !is_flagged;
        let opens = if self.table.history.is_some() { self.opens(change) } else { None };
        for (name, builder) in &mut self.own {
            builder.append(&match name.as_str() {
                POSITION => Cell::text(Some(change.position.as_str())),
                GONE => Cell::text(is_gone.then(|| closure.as_str())),
                _ if is_gone => Cell::Null,
                OPENS => opens.map_or(Cell::Null, Cell::Boolean),
                RESCUED => Cell::text(all_rescued.as_deref()),
                RESCUED_HASH => {
                    Cell::text(tracked_rescued.as_ref().map(|json| short_hash(json.as_bytes(), 16)))
                }
                DELETED => Cell::Boolean(is_flagged),
                _load_time => Cell::time(Some(self.now)),
            })?;
        }
        Ok(())
    }

    /// Fills the value columns, and returns the slots and values that they could not take.
    fn append_values(&mut self, change: &'a Change) -> Result<Vec<(usize, &'a Value)>> {
        let mut rescued = Vec::new();
        for (name, value) in self.shape.image(change).into_iter().flat_map(present) {
            let slot = self.slot(name);
            match self.slots[slot].column {
                Some((at, claim)) => match self.holders[at] {
                    Some((_, held_by, _)) if held_by <= claim => rescued.push((slot, value)),
                    _ => rescued.extend(
                        self.holders[at]
                            .replace((slot, claim, value))
                            .map(|(slot, _, value)| (slot, value)),
                    ),
                },
                None if change.key.get(name) == Some(value) => {}
                None if self.slots[slot].drops => self.slots[slot].dropped += 1,
                None => rescued.push((slot, value)),
            }
        }
        for ((holder, column), values) in
            self.holders.iter_mut().zip(&self.columns).zip(&mut self.values)
        {
            let cell = holder.take().and_then(|(slot, _, value)| {
                let cell = values.fitting.fit(value, &column.kind);
                rescued.extend(cell.is_none().then_some((slot, value)));
                cell
            });
            values.builder.append(&cell.unwrap_or(Cell::Null))?;
        }
        for (slot, _) in &rescued {
            self.slots[*slot].rescued += 1;
        }
        Ok(rescued)
    }

    /// Whether the record itself proves that a tracked attribute changed, or that none did.
    fn opens(&mut self, change: &'a Change) -> Option<bool> {
        // Its old image is the one written before it, not the one dated before it.
        if change.position.is_backdated() {
            return None;
        }
        if change.op == Op::Insert {
            return Some(true);
        }
        let (old, new) = (present(change.old.as_ref()?), present(change.new.as_ref()?));
        let mut differing = (old.merge_join_by(new, |old, new| old.0.cmp(new.0)))
            .filter(|pair| !matches!(pair, EitherOrBoth::Both(old, new) if old.1 == new.1))
            .map(|pair| pair.into_left().0)
            .filter(|name| change.key.get(name).is_none())
            .peekable();
        // A put that changes nothing is remembered like an unsure one, so that replaying it
        // after a late change has split its version cannot move that version's position.
        differing.peek()?;
        Some(differing.any(|name| {
            let slot = self.slot(name);
            self.slots[slot].tracked
        }))
    }

    fn counts(&self, count: impl Fn(&Slot) -> u64) -> BTreeMap<Text, u64> {
        self.slots
            .iter()
            .filter(|slot| count(slot) > 0)
            .map(|slot| (slot.name.clone(), count(slot)))
            .collect()
    }

    fn finish(self) -> Result<HashMap<String, ArrayRef>> {
        let builders =
            self.values.into_iter().map(|column| (column.name, column.builder)).chain(self.own);
        builders.map(|(name, builder)| Ok((name, builder.finish()?))).collect()
    }
}

/// A NULL attribute and an absent one are the same to a table.
fn present(item: &Item) -> impl Iterator<Item = (&Text, &Value)> {
    item.iter().filter(|(_, value)| !value.is_null())
}
