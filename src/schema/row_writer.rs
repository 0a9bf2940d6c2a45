//! Turns a change into a row: puts each attribute in its column, or rescues or drops it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use foldhash::HashMap;
use itertools::{EitherOrBoth, Itertools};

use super::attributes::{Attributes, Count, Precedence};
use super::by_name::ByName;
use super::derived::Derived;
use super::fit::{Fitting, Loss};
use super::meta_columns::{MetaWriter, Row};
use super::names::bare_name;
use super::tracking::{Tracked, joined_hashes};
use super::{Cell, Column, ColumnBuilder, ColumnMapping, Table};
use crate::change::{Change, Item, Op, Position, Text, Value, short_hash};
use crate::config::OnDelete;
use crate::error::Result;

struct ValueColumn<'a> {
    column: Column,
    fitting: Fitting,
    builder: ColumnBuilder,
    /// What fills it if no attribute does, each with its index among the attributes.
    derived: Vec<(&'a Derived, usize)>,
    /// The attribute and the value that fill it in the current row.
    value: Option<(usize, Precedence, &'a Value)>,
}

/// A value, with the index of its attribute.
type Leftover<'a> = (usize, Cow<'a, Value>);

/// The values of one row that its columns do not hold, or that no engine compares there.
#[derive(Default)]
struct Leftovers<'a> {
    rescued: Vec<Leftover<'a>>,
    tracked_parts: Vec<Leftover<'a>>,
}

/// Builds every column of the batch but the key.
pub struct RowWriter<'a> {
    table: &'a Table,
    mapping: &'a ColumnMapping,
    values: Vec<ValueColumn<'a>>,
    meta: MetaWriter,
    attributes: Attributes<'a>,
    index_by_name: ByName<usize>,
    /// The derived values that engines compare in their own columns.
    compared_derived: Vec<&'a Derived>,
}

impl<'a> RowWriter<'a> {
    pub fn new(table: &'a Table, mapping: &'a ColumnMapping) -> Self {
        let columns = table.data_columns().filter(|column| !table.is_key(&column.name));
        let columns = columns.cloned().collect_vec();
        let mut attributes = Attributes::new(table, mapping, columns.clone());
        let mut index_by_name = ByName::default();
        let value_column = |column: Column| ValueColumn {
            derived: (mapping.derived.iter().filter(|it| it.column == column.name))
                .map(|it| (it, index_by_name.get(&it.name, |name| attributes.add(name))))
                .collect(),
            fitting: mapping.fitting(&column.name),
            builder: ColumnBuilder::new(&column.kind),
            value: None,
            column,
        };
        let values = columns.into_iter().map(value_column).collect_vec();
        let compared = values.iter().filter(|it| table.tracking.includes(&it.column.name));
        Self {
            compared_derived: compared.flat_map(|it| &it.derived).map(|it| it.0).collect(),
            meta: MetaWriter::new(table, mapping),
            table,
            mapping,
            values,
            attributes,
            index_by_name,
        }
    }

    /// Marks columns of the next row as filled already, so that their attributes are rescued.
    pub fn occupy(&mut self, is_filled: impl Fn(&Column) -> bool) {
        for ValueColumn { column, value, .. } in &mut self.values {
            *value = is_filled(column).then_some((0, Precedence::Renamed, &Value::Null));
        }
    }

    pub fn append(&mut self, change: &'a Change) -> Result<()> {
        let removal = self.mapping.removal(change.op);
        let is_flagged = removal == Some(OnDelete::Flag);
        let is_removed = removal.is_some() && !is_flagged;
        // A plain log's old row is not used, because it may be partial or padded with defaults.
        let old_image = change.old.as_ref().filter(|_| {
            is_removed
                && self.table.history.is_none()
                && !Position::is_logged(change.position.as_str())
        });
        let image = old_image.or(self.mapping.image(change));
        // A removal's old image is not kept, so its values are not counted.
        let (mut left, weight) = (Leftovers::default(), u64::from(!is_removed));
        if let Some(image) = image {
            self.assign_columns(image, &change.key, weight, &mut left);
        }
        self.fill_columns(image, &change.key, weight, &mut left)?;
        left.rescued.iter().for_each(|(at, _)| self.attributes[*at].count(Count::Rescued, weight));

        let tracked_hash = self.tracked_hash(&left);
        let opens = if self.table.history.is_some() { self.opens(change) } else { None };
        self.meta.append(&Row {
            change,
            is_removed,
            is_flagged,
            has_old_image: old_image.is_some(),
            opens,
            rescued: self.as_json(left.rescued.iter()),
            tracked_hash,
        })
    }

    /// The text of `_cdc_rescued_hash`.
    fn tracked_hash(&self, left: &Leftovers<'_>) -> Option<String> {
        left.rescued.first().or(left.tracked_parts.first())?;
        let hash = |json: String| short_hash(json.as_bytes(), 16);
        let converted = &self.mapping.converted;
        let (loose, exact): (Vec<_>, Vec<_>) = (left.rescued.iter())
            .filter(|(at, _)| self.attributes[*at].tracked == Tracked::InColumn)
            .partition(|(at, _)| {
                !converted.is_empty() && converted.contains(&bare_name(&self.attributes[*at].name))
            });
        let rescued = [self.as_json(exact.into_iter()), self.as_texts(loose.into_iter())];
        let rescued = rescued.into_iter().flatten().reduce(|json, texts| json + &texts);
        joined_hashes(
            rescued.map(hash),
            self.as_texts(left.tracked_parts.iter()).map(hash).as_deref(),
        )
    }

    fn as_json<'v>(&self, values: impl Iterator<Item = &'v Leftover<'v>>) -> Option<String> {
        let mut values = values.peekable();
        values.peek()?;
        let member =
            |(at, value): &Leftover<'_>| (self.attributes[*at].name.clone(), Value::clone(value));
        Some(values.map(member).collect::<Item>().to_dynamodb_json())
    }

    /// Without DynamoDB's tags and the names' spelling, which a stored column does not keep.
    fn as_texts<'v>(&self, values: impl Iterator<Item = &'v Leftover<'v>>) -> Option<String> {
        let text = |(at, value): &Leftover<'_>| {
            (bare_name(&self.attributes[*at].name), value.to_text().into_owned())
        };
        let texts = Some(values.map(text).sorted().collect_vec()).filter(|it| !it.is_empty())?;
        serde_json::to_string(&texts).ok()
    }

    /// Decides which attribute gets each column.
    fn assign_columns(
        &mut self,
        image: &'a Item,
        key: &Item,
        weight: u64,
        left: &mut Leftovers<'a>,
    ) {
        let indexes = self.index_by_name.of(image, |name| self.attributes.add(name));
        for (&index, (name, value)) in indexes.iter().zip(image.iter()) {
            if value.is_null() {
                continue;
            }
            let attribute = &mut self.attributes[index];
            if matches!(attribute.tracked, Tracked::OnlyAt(_) | Tracked::ExceptAt(_)) {
                let part = self.mapping.versions.part(&attribute.tracked, value);
                left.tracked_parts.extend(part.map(|part| (index, part)));
            }
            let loser = match attribute.column {
                Some((at, precedence)) => match &mut self.values[at].value {
                    Some((_, other, _)) if *other <= precedence => Some((index, value)),
                    place => place.replace((index, precedence, value)).map(|it| (it.0, it.2)),
                },
                None if key.iter().any(|part| part == (name, value)) => None,
                None if attribute.drops => {
                    attribute.count(Count::Dropped, weight);
                    None
                }
                None => Some((index, value)),
            };
            left.rescued.extend(loser.map(|(index, value)| (index, Cow::Borrowed(value))));
        }
    }

    fn fill_columns(
        &mut self,
        image: Option<&'a Item>,
        key: &'a Item,
        weight: u64,
        left: &mut Leftovers<'a>,
    ) -> Result<()> {
        for ValueColumn { column, fitting, builder, derived, value } in &mut self.values {
            let derived =
                derived.iter().find_map(|(it, index)| Some((*index, it.value(key, image?)?)));
            let own = value.take().map(|(index, _, value)| (index, Cow::Borrowed(value)));
            if let Some((index, value)) = own.as_ref().filter(|(_, value)| !value.is_null())
                && self.attributes[*index].tracked == Tracked::InPlaceOfDerived
                && derived.as_ref().is_none_or(|(_, derived)| derived.to_text() != value.to_text())
            {
                left.tracked_parts.push((*index, value.clone()));
            }
            let Some((index, value)) = own.or(derived) else {
                builder.append(&Cell::Null)?;
                continue;
            };
            let mut loss = Loss::default();
            let cell = fitting.fit_in_part(&value, &column.kind, &mut loss);
            let (is_stored, cell) = (cell.is_some(), cell.unwrap_or(Cell::Null));
            builder.append(&cell)?;
            if is_stored && loss.is_rounded {
                self.attributes[index].count(Count::Rounded, weight);
            }
            if !is_stored || loss.lacks_members {
                left.rescued.push((index, value));
            }
        }
        Ok(())
    }

    /// Whether the record itself proves that a tracked attribute changed, or that none did.
    fn opens(&mut self, change: &'a Change) -> Option<bool> {
        // A backdated change's old image is from the previous write, which may not be the previous
        // version.
        if change.position.is_backdated() {
            return None;
        }
        if change.op == Op::Insert {
            return Some(true);
        }
        let (old, new, key) = (change.old.as_ref()?, change.new.as_ref()?, &change.key);
        // Shared names need no comparing.
        let by_name =
            |a: &Text, b: &Text| if std::ptr::eq(a, b) { Ordering::Equal } else { a.cmp(b) };
        let mut differing = (present(old).merge_join_by(present(new), |a, b| by_name(a.0, b.0)))
            .filter(|pair| !matches!(pair, EitherOrBoth::Both(old, new) if old.1 == new.1))
            .filter(|pair| key.get(pair.as_ref().into_left().0).is_none())
            .peekable();
        // A put that changes nothing is treated like one without an old image. Otherwise, replaying
        // it after a late change has split its version could move that version's position.
        differing.peek()?;
        let has_tracked_change = differing.any(|pair| {
            let name = pair.as_ref().into_left().0;
            let index = self.index_by_name.get(name, |name| self.attributes.add(name));
            let part = |it: Option<(_, &'a Value)>| {
                self.mapping.versions.part(&self.attributes[index].tracked, it?.1)
            };
            let (old, new) = pair.left_and_right();
            part(old) != part(new)
        });
        let differs = |derived: &&Derived| derived.value(key, old) != derived.value(key, new);
        Some(has_tracked_change || self.compared_derived.iter().any(differs))
    }

    pub fn counts(&self, what: Count) -> BTreeMap<Text, u64> {
        self.attributes.counts(what)
    }

    pub fn finish(self) -> Result<HashMap<String, ArrayRef>> {
        let values = self.values.into_iter().map(|it| (it.column.name, it.builder));
        let builders = values.chain(self.meta.finish());
        builders.map(|(name, builder)| Ok((name, builder.finish()?))).collect()
    }
}

/// A NULL attribute and an absent one are the same to a table.
fn present(item: &Item) -> impl Iterator<Item = (&Text, &Value)> {
    item.iter().filter(|(_, value)| !value.is_null())
}
