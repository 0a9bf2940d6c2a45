//! Applying a batch to a history: its keys' versions are derived again, and those that differ written.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow_select::interleave::interleave;
use itertools::Itertools;

use super::adopt::adopted;
use super::bounds::{self, Scalar};
use super::edit::{Edit, Purpose};
use super::files::compute;
use super::keys::Keys;
use super::manifests::Entry;
use super::reader::Projection;
use super::rows::{column, flags, reshaped, text_at, text_column, texts};
use super::stored::Stored;
use super::view::{Place, View};
use crate::change::Position;
use crate::change::versions::{self, Closure, Event, Step};
use crate::config::Conventions;
use crate::error::Result;
use crate::schema::table::{
    CLOSED_BY, END, GONE, OPENS, POSITION, REPEATS, REPEATS_SEPARATOR, START,
};
use crate::schema::{Table, arrow_schema, value_at};

/// Bounds the size of one Arrow array.
const ROWS_PER_BATCH: usize = 4_096;

/// A row: which of the sources it is in, and where. The first source is the batch of changes.
type Image = (usize, usize);
type Version<'a> = versions::Version<'a, Image>;

/// Whether the manifest shows that all of a file's versions ended before `position`.
pub fn all_end_before(table: &Stored, entry: &Entry, position: &str) -> bool {
    table.field(END).is_some_and(|end| {
        entry.file.null_value_counts().get(&end.id) == Some(&0)
            && bounds::of_file(&entry.file, end.id)
                .is_some_and(|(_, latest)| latest < Scalar::Bytes(position.as_bytes()))
    })
}

pub async fn merge(
    stored: &Stored,
    table: &Table,
    conventions: &Conventions,
    batch: &RecordBatch,
) -> Result<u64> {
    stored.require_columns(&table.columns)?;
    let view = View::open(stored, None).await?;
    let mut edit = Edit::new(&view, Purpose::Change)?;
    let (key_columns, changes) = (table.key_columns().cloned().collect(), batch.clone());
    let keys = compute(move || Keys::new(key_columns, &changes)).await?;

    // A key is known by its first row, which is its earliest change.
    let positions = texts(batch, POSITION)?;
    let earliest = positions.iter().flatten().min().unwrap_or_default();
    let is_relevant = |entry: &Entry| !all_end_before(stored, entry, earliest);
    let found = view.find(&keys, &text_column(END), is_relevant).await?;
    let hits =
        found.iter().flat_map(|found| found.hits.iter().zip(found.values.as_string::<i32>()));
    let (owners, places): (Vec<u32>, Vec<Place>) = hits
        .filter(|((key, _), end)| end.is_none_or(|end| end >= positions.value(*key as usize)))
        .map(|(hit, _)| *hit)
        .unzip();
    let rows = view.fetch(&places, &Projection::new(stored, &table.columns)).await?;

    let (table, conventions, batch) = (table.clone(), conventions.clone(), batch.clone());
    let firsts = keys.sorted.iter().copied().sorted().collect_vec();
    let outcome = compute(move || {
        Derivation { table: &table, conventions: &conventions }.run(&batch, &firsts, &rows, &owners)
    });
    let Outcome { replaced, written, count } = outcome.await?;
    replaced.into_iter().for_each(|at| edit.delete(places[at]));
    for rows in written {
        edit.insert(rows).await?;
    }
    edit.commit().await?;
    Ok(count)
}

struct Outcome {
    /// Stored rows, counted through all of their batches.
    replaced: Vec<usize>,
    written: Vec<RecordBatch>,
    /// Versions inserted, updated or deleted.
    count: u64,
}

struct Derivation<'a> {
    table: &'a Table,
    conventions: &'a Conventions,
}

impl Derivation<'_> {
    /// `firsts` are the rows where the batch's keys start. `owners` gives one for each stored row.
    fn run(
        &self,
        batch: &RecordBatch,
        firsts: &[u32],
        stored: &[RecordBatch],
        owners: &[u32],
    ) -> Result<Outcome> {
        let mut sources = vec![reshaped(batch, &arrow_schema(&self.table.columns))?];
        let mut is_foreign = Vec::new();
        for rows in stored {
            // Someone may have inserted versions of their own since the table was adopted.
            is_foreign.extend(texts(rows, START)?.iter().map(|start| start.is_none()));
            sources.push(adopted(rows, self.conventions)?);
        }
        let mut before = Vec::with_capacity(owners.len());
        for (source, rows) in sources.iter().enumerate().skip(1) {
            read_versions(source, rows, &mut before)?;
        }
        let by_owner = (0..owners.len()).sorted_unstable_by_key(|at| (owners[*at], *at));
        let mut by_owner = by_owner.peekable();
        let tracked =
            self.table.tracked_columns().map(|it| sources[0].schema_ref().index_of(&it.name));
        let tracked: Vec<_> = tracked.try_collect()?;
        let same_tracked_values = |a: Image, b: Image| {
            let cell = |(source, row): Image, at: usize| (sources[source].column(at), row);
            tracked.iter().all(|at| is_same(cell(a, *at), cell(b, *at)))
        };
        let (positions, gone) = (texts(batch, POSITION)?, texts(batch, GONE)?);
        let opens = flags(batch, OPENS)?;
        let change = |row: usize| {
            let step = match text_at(gone, row) {
                Some(cause) => Step::Gone(Closure::parse(cause)),
                None => Step::Put { opens: opens.is_valid(row).then(|| opens.value(row)) },
            };
            Event { position: positions.value(row), step, image: (0, row) }
        };

        let (mut replaced, mut closed, mut open, mut count) = (vec![], vec![], vec![], 0);
        let (mut ids, mut old, mut is_kept) = (Vec::new(), Vec::<Version<'_>>::new(), Vec::new());
        let ends = firsts.iter().skip(1).map(|row| *row as usize).chain([batch.num_rows()]);
        for (first, end) in firsts.iter().zip(ends) {
            ids.clear();
            ids.extend(by_owner.peeking_take_while(|at| owners[*at] == *first));
            ids.sort_by_key(|at| before[*at].start);
            old.clear();
            old.extend(ids.iter().map(|at| before[*at].clone()));
            is_kept.clear();
            is_kept.resize(old.len(), false);
            for version in
                versions::derive(&old, (*first as usize..end).map(change), same_tracked_values)
            {
                let from = old.partition_point(|old| old.start < version.start);
                let mut namesakes =
                    (from..old.len()).take_while(|at| old[*at].start == version.start).peekable();
                let is_new = namesakes.peek().is_none();
                match namesakes
                    .find(|at| is_unchanged(&old[*at], &version) && !is_foreign[ids[*at]])
                {
                    Some(at) => is_kept[at] = true,
                    None => {
                        count += u64::from(is_new);
                        if version.end.is_some() { &mut closed } else { &mut open }.push(version);
                    }
                }
            }
            replaced
                .extend(ids.iter().zip(&is_kept).filter(|(_, kept)| !**kept).map(|(id, _)| *id));
        }
        let written = closed.chunks(ROWS_PER_BATCH).chain(open.chunks(ROWS_PER_BATCH));
        let written = written.map(|versions| self.rows(&sources, versions)).try_collect()?;
        Ok(Outcome { count: count + replaced.len() as u64, replaced, written })
    }

    fn rows(&self, sources: &[RecordBatch], versions: &[Version<'_>]) -> Result<RecordBatch> {
        let Conventions { from, to, active, .. } = self.conventions;
        let images: Vec<_> = versions.iter().map(|version| version.image).collect();
        let nothing = (sources.len(), 0);
        let images_but_markers: Vec<_> =
            versions.iter().map(|it| if it.is_marker() { nothing } else { it.image }).collect();
        let all = || versions.iter();
        let times = |times: &mut dyn Iterator<Item = Option<crate::change::Time>>| -> ArrayRef {
            Arc::new(times.map(|time| Some(time?.micros())).collect::<TimestampMicrosecondArray>())
        };
        let schema = sources[0].schema();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| -> Result<ArrayRef> {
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
                name if name == active => {
                    Arc::new(all().map(|it| it.end.is_none()).collect::<BooleanArray>())
                }
                name if name == from => times(&mut all().map(|it| Position::time_of(it.start))),
                name if name == to => times(
                    &mut all()
                        .map(|it| self.conventions.to_value(it.end.and_then(Position::time_of))),
                ),
                _ if sources.iter().all(|rows| rows.column(at).null_count() == rows.num_rows()) => {
                    new_null_array(field.data_type(), versions.len())
                }
                name => {
                    let null = new_null_array(field.data_type(), 1);
                    let values = sources.iter().map(|rows| rows.column(at)).chain([&null]);
                    let rows = if self.table.is_key(name) { &images } else { &images_but_markers };
                    interleave(&values.map(AsRef::as_ref).collect_vec(), rows)?
                }
            })
        });
        for name in [START, END, CLOSED_BY, OPENS, REPEATS, from, to, active] {
            column(&sources[0], name)?;
        }
        Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
    }
}

/// Goes through `texts` twice, to size the array first.
fn text_array<'a>(texts: impl Iterator<Item = Option<&'a str>> + Clone) -> ArrayRef {
    let bytes = texts.clone().flatten().map(str::len).sum();
    let mut array = StringBuilder::with_capacity(texts.size_hint().0, bytes);
    array.extend(texts);
    Arc::new(array.finish())
}

fn read_versions<'a>(
    source: usize,
    rows: &'a RecordBatch,
    into: &mut Vec<Version<'a>>,
) -> Result<()> {
    let (starts, positions, ends) =
        (texts(rows, START)?, texts(rows, POSITION)?, texts(rows, END)?);
    let (causes, repeats, opens) =
        (texts(rows, CLOSED_BY)?, texts(rows, REPEATS)?, flags(rows, OPENS)?);
    into.extend((0..rows.num_rows()).map(|row| Version {
        start: starts.value(row),
        position: text_at(positions, row).unwrap_or(starts.value(row)),
        end: text_at(ends, row),
        closed_by: text_at(causes, row).and_then(Closure::parse),
        opens: opens.is_valid(row).then(|| opens.value(row)),
        repeats:
            text_at(repeats, row).map_or_else(Vec::new, |it| it.split(REPEATS_SEPARATOR).collect()),
        image: (source, row),
    }));
    Ok(())
}

/// A version's position names its image, so the images need no comparing.
fn is_unchanged(old: &Version<'_>, new: &Version<'_>) -> bool {
    (old.position, old.end, old.closed_by, old.opens, &old.repeats)
        == (new.position, new.end, new.closed_by, new.opens, &new.repeats)
}

fn is_same((a, a_row): (&ArrayRef, usize), (b, b_row): (&ArrayRef, usize)) -> bool {
    match (a.as_string_opt(), b.as_string_opt()) {
        (Some(a), Some(b)) => text_at(a, a_row) == text_at(b, b_row),
        _ => value_at(a, a_row) == value_at(b, b_row),
    }
}
