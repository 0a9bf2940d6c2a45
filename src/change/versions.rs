//! The history rule: how one key's changes become versions, whatever order they arrive in.
//!
//! Each stored version is turned back into the changes that produced it. These are joined with the
//! batch, and versions are derived again. The athena engine's MERGE does the same in SQL.

use super::{Operation, Position, Time};

/// The most entries in [`Version::repeats`]. It bounds the row of an item that is put often.
pub const MAX_REPEATS: usize = 256;

/// What ended a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closure {
    Update,
    Delete,
    Expiry,
}

impl Closure {
    /// The stored spelling.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Expiry => "expiry",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Update, Self::Delete, Self::Expiry]
            .into_iter()
            .find(|closure| closure.as_str() == text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// `opens` is what the record proves: `true` if a tracked attribute changed, `false` if none
    /// did, and `None` if it has no old image to tell.
    Put { opens: Option<bool> },
    /// The item was removed. The cause is unknown in versions that the user wrote.
    Remove(Option<Closure>),
}

/// What a version keeps of its first change. A removal has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    pub operation: Option<Operation>,
    /// A time before the change's own from which a backfilled item counts as valid. Only a key's
    /// first row keeps it, so that versions cannot overlap. A row that has stopped being the first
    /// never is again, so the order of arrival does not matter.
    pub valid_from: Option<Time>,
}

impl Origin {
    /// Of a put that a version remembers only by its position. It was no insert, which would have
    /// opened a version.
    pub fn remembered(position: &str) -> Self {
        let is_streamed = Position::is_streamed(position);
        let operation = if is_streamed { Operation::Update } else { Operation::Backfill };
        Self { operation: Some(operation), valid_from: None }
    }
}

/// One change. `Image` identifies a row, whose values only the caller can read.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a, Image> {
    pub position: &'a str,
    pub step: Step,
    pub origin: Origin,
    pub image: Image,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version<'a, Image> {
    /// The position of its first change. With the key, it identifies the row.
    pub start: &'a str,
    /// The position of its last change, whose image it holds.
    pub position: &'a str,
    /// The position of the change that closed it. It equals `start` in a marker, which records a
    /// removal that had no version to close.
    pub end: Option<&'a str>,
    pub closed_by: Option<Closure>,
    /// What its first change proved, as in [`Step::Put`].
    pub opens: Option<bool>,
    /// Later changes that looked like repeats but had no old image to prove it, oldest first.
    /// A late change between two of them makes the second a version of its own.
    pub repeats: Vec<&'a str>,
    pub origin: Origin,
    pub image: Image,
}

impl<'a, Image: Copy> Version<'a, Image> {
    pub fn is_marker(&self) -> bool {
        self.end == Some(self.start)
    }

    /// The first instant that it covers.
    pub fn valid_from(&self) -> Option<Time> {
        self.origin.valid_from.or_else(|| Position::time_of(self.start))
    }

    /// When its last change was made in the source. A marker has none.
    pub fn changed_at(&self) -> Option<Time> {
        Position::time_written(self.position).filter(|_| !self.is_marker())
    }

    fn puts(&self) -> impl Iterator<Item = Event<'a, Image>> {
        let put = |position, opens| Event {
            position,
            step: Step::Put { opens },
            origin: Origin::remembered(position),
            image: self.image,
        };
        let puts = std::iter::once(Event { origin: self.origin, ..put(self.start, self.opens) })
            .chain(self.repeats.iter().map(move |position| put(position, None)))
            .chain([put(self.position, Some(false))]);
        (!self.is_marker()).then_some(puts).into_iter().flatten()
    }

    fn closing(&self) -> Option<Event<'a, Image>> {
        let (step, origin) = (Step::Remove(self.closed_by), Origin::default());
        Some(Event { position: self.end?, step, origin, image: self.image })
    }
}

/// The versions of one key, oldest first.
///
/// `stored` must hold every version that is open or ends at or after the earliest of `changes`;
/// older ones may be left out, but then no change may have an [`Origin::valid_from`]. Of two
/// changes at one position, the stored one is kept.
pub fn derive<'a, Image: Copy>(
    stored: &[Version<'a, Image>],
    changes: impl IntoIterator<Item = Event<'a, Image>>,
    same_tracked_values: impl Fn(Image, Image) -> bool,
) -> Vec<Version<'a, Image>> {
    // Of events at one position, the first in this order is kept. Closings follow puts, because a
    // version's end is often the next version's start.
    let mut events: Vec<_> = stored
        .iter()
        .flat_map(Version::puts)
        .chain(stored.iter().filter_map(Version::closing))
        .chain(changes)
        .collect();
    events.sort_by_key(|event| event.position);
    events.dedup_by_key(|event| event.position);

    let mut versions: Vec<Version<'a, Image>> = Vec::with_capacity(events.len());
    for Event { position, step, mut origin, image } in events {
        origin.valid_from = origin.valid_from.filter(|_| versions.is_empty());
        let begun = |end, closed_by, opens| Version {
            start: position,
            position,
            end,
            closed_by,
            opens,
            repeats: Vec::new(),
            origin,
            image,
        };
        match (versions.last_mut().filter(|last| last.end.is_none()), step) {
            (Some(open), Step::Put { opens })
                if opens != Some(true) && same_tracked_values(open.image, image) =>
            {
                (open.position, open.image) = (position, image);
                open.repeats.extend(opens.is_none().then_some(position));
            }
            (open, Step::Put { opens }) => {
                if let Some(open) = open {
                    (open.end, open.closed_by) = (Some(position), Some(Closure::Update));
                }
                versions.push(begun(None, None, opens));
            }
            (Some(open), Step::Remove(cause)) => {
                (open.end, open.closed_by) = (Some(position), cause)
            }
            (None, Step::Remove(cause)) => versions.push(begun(Some(position), cause, None)),
        }
    }
    for version in &mut versions {
        version.repeats.drain(..version.repeats.len().saturating_sub(MAX_REPEATS));
    }
    versions
}

#[cfg(test)]
mod tests;
