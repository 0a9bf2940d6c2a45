//! Converts between Arrow rows and the changes and versions of `change::versions`. No I/O.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow_select::interleave::interleave;
use itertools::Itertools;

use super::rows::{flags, text_at, texts, times};
use crate::change::versions::{self, Closure, Event, Origin, Step};
use crate::change::{Operation, Position, Time};
use crate::config::HistoryColumns;
use crate::error::Result;
use crate::schema::table::{
    CLOSED_BY, END, OPENS, POSITION, REMOVAL_CAUSE, REPEATS, REPEATS_SEPARATOR, START, VALID_FROM,
};
use crate::schema::{MetadataRole, Table, value_at};

/// The index of a source batch, and of a row in it. The sources share one schema, and the first is
/// the batch of changes.
pub type Image = (usize, usize);
pub type Version<'a> = versions::Version<'a, Image>;

/// Returns a function that reads the origin in a row of a batch or of the table.
fn origins<'a>(
    table: &Table,
    rows: &'a RecordBatch,
) -> Result<impl Fn(usize) -> Origin + Copy + use<'a>> {
    let operations = table.operation_column().map(|it| texts(rows, &it.name)).transpose()?;
    let starts = table.column(VALID_FROM).map(|it| times(rows, &it.name)).transpose()?;
    Ok(move |row| Origin {
        operation: operations.and_then(|all| Operation::parse(text_at(all, row)?)),
        valid_from: (starts.filter(|all| all.is_valid(row)))
            .and_then(|all| Time::from_micros(all.value(row))),
    })
}

/// Returns a function that reads the change in a row of the batch.
pub fn changes<'a>(
    table: &Table,
    batch: &'a RecordBatch,
) -> Result<impl Fn(usize) -> Event<'a, Image> + Copy + use<'a>> {
    let (positions, causes) = (texts(batch, POSITION)?, texts(batch, REMOVAL_CAUSE)?);
    let (opens, origin) = (flags(batch, OPENS)?, origins(table, batch)?);
    Ok(move |row| {
        let step = match text_at(causes, row) {
            Some(cause) => Step::Remove(Closure::parse(cause)),
            None => Step::Put { opens: opens.is_valid(row).then(|| opens.value(row)) },
        };
        Event { position: positions.value(row), step, origin: origin(row), image: (0, row) }
    })
}

/// Returns a function that tells whether two rows have the same tracked values.
pub fn tracked_values_equal(
    table: &Table,
    sources: &[RecordBatch],
) -> Result<impl Fn(Image, Image) -> bool> {
    let tracked = table.tracked_columns().map(|it| sources[0].schema_ref().index_of(&it.name));
    let tracked: Vec<_> = tracked.try_collect()?;
    Ok(move |a: Image, b: Image| {
        let cell = |(source, row): Image, at: usize| (sources[source].column(at), row);
        tracked.iter().all(|at| is_same(cell(a, *at), cell(b, *at)))
    })
}

/// Reads the versions in one of the source batches.
pub fn read<'a>(
    table: &Table,
    source: usize,
    rows: &'a RecordBatch,
) -> Result<impl Iterator<Item = Version<'a>> + use<'a>> {
    let origin = origins(table, rows)?;
    let (starts, positions, ends) =
        (texts(rows, START)?, texts(rows, POSITION)?, texts(rows, END)?);
    let (causes, repeats, opens) =
        (texts(rows, CLOSED_BY)?, texts(rows, REPEATS)?, flags(rows, OPENS)?);
    Ok((0..rows.num_rows()).map(move |row| Version {
        start: starts.value(row),
        position: text_at(positions, row).unwrap_or(starts.value(row)),
        end: text_at(ends, row),
        closed_by: text_at(causes, row).and_then(Closure::parse),
        opens: opens.is_valid(row).then(|| opens.value(row)),
        repeats: text_at(repeats, row)
            .map_or_else(Vec::new, |it| it.split(REPEATS_SEPARATOR).collect()),
        origin: origin(row),
        image: (source, row),
    }))
}

/// The versions as rows, in the schema of the sources.
pub fn rows(
    table: &Table,
    history_columns: &HistoryColumns,
    sources: &[RecordBatch],
    versions: &[Version<'_>],
) -> Result<RecordBatch> {
    let HistoryColumns { from, to, active, .. } = history_columns;
    let images: Vec<_> = versions.iter().map(|version| version.image).collect();
    let nothing = (sources.len(), 0);
    let images_but_markers: Vec<_> =
        versions.iter().map(|it| if it.is_marker() { nothing } else { it.image }).collect();
    let all = || versions.iter();
    let times = |times: &mut dyn Iterator<Item = Option<Time>>| -> ArrayRef {
        Arc::new(times.map(|time| Some(time?.micros())).collect::<TimestampMicrosecondArray>())
    };
    let schema = sources[0].schema();
    let columns = schema.fields().iter().enumerate().map(|(at, field)| -> Result<ArrayRef> {
        let role = table.column(field.name()).and_then(MetadataRole::of);
        Ok(match field.name().as_str() {
            START => text_array(all().map(|it| Some(it.start))),
            POSITION => text_array(all().map(|it| Some(it.position))),
            END => text_array(all().map(|it| it.end)),
            CLOSED_BY => text_array(all().map(|it| it.closed_by.map(Closure::as_str))),
            OPENS => Arc::new(all().map(|it| it.opens).collect::<BooleanArray>()),
            REPEATS => {
                let joined = |it: &Version<'_>| {
                    (!it.repeats.is_empty()).then(|| it.repeats.join(REPEATS_SEPARATOR))
                };
                Arc::new(all().map(joined).collect::<StringArray>())
            }
            VALID_FROM => times(&mut all().map(|it| it.origin.valid_from)),
            _ if role == Some(MetadataRole::ChangedAt) => {
                times(&mut all().map(Version::changed_at))
            }
            _ if role == Some(MetadataRole::Operation) => {
                text_array(all().map(|it| it.origin.operation.map(Operation::as_str)))
            }
            name if name == active => {
                Arc::new(all().map(|it| it.end.is_none()).collect::<BooleanArray>())
            }
            name if name == from => times(&mut all().map(Version::valid_from)),
            name if name == to => times(
                &mut all().map(|it| history_columns.to_value(it.end.and_then(Position::time_of))),
            ),
            _ if sources.iter().all(|rows| rows.column(at).null_count() == rows.num_rows()) => {
                new_null_array(field.data_type(), versions.len())
            }
            name => {
                let null = new_null_array(field.data_type(), 1);
                let values = sources.iter().map(|rows| rows.column(at)).chain([&null]);
                let rows = if table.is_key(name) { &images } else { &images_but_markers };
                interleave(&values.map(AsRef::as_ref).collect_vec(), rows)?
            }
        })
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
}

/// Iterates twice, so that the array is allocated once.
fn text_array<'a>(texts: impl Iterator<Item = Option<&'a str>> + Clone) -> ArrayRef {
    let bytes = texts.clone().flatten().map(str::len).sum();
    let mut array = StringBuilder::with_capacity(texts.size_hint().0, bytes);
    array.extend(texts);
    Arc::new(array.finish())
}

fn is_same((a, a_row): (&ArrayRef, usize), (b, b_row): (&ArrayRef, usize)) -> bool {
    match (a.as_string_opt(), b.as_string_opt()) {
        (Some(a), Some(b)) => text_at(a, a_row) == text_at(b, b_row),
        _ => value_at(a, a_row) == value_at(b, b_row),
    }
}
