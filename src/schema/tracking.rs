//! Which changes to an item make a new version of it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::Column;
use super::derived::Derived;
use super::names::before_substitution;
use super::paths::{self, inside};
use super::table::PREFIX;
use crate::change::{Value, short_hash};
use crate::config::{Definition, Naming};

/// The columns whose change makes a version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Tracking {
    #[default]
    All,
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl Tracking {
    fn all_except(columns: BTreeSet<String>) -> Self {
        if columns.is_empty() { Self::All } else { Self::Except(columns) }
    }

    pub fn includes(&self, column: &str) -> bool {
        let column = before_substitution(column);
        match self {
            Self::All => true,
            Self::Only(columns) => columns.contains(column),
            Self::Except(columns) => !columns.contains(column),
        }
    }

    /// The set in few enough characters for a comment.
    pub fn summary(&self) -> String {
        let (word, columns) = match self {
            Self::All => return "all".to_owned(),
            Self::Only(columns) => ("only", columns.iter().join(",")),
            Self::Except(columns) => ("except", columns.iter().join(",")),
        };
        if columns.len() <= 40 {
            format!("{word} {columns}")
        } else {
            format!("{word} #{}", short_hash(columns.as_bytes(), 8))
        }
    }
}

/// `track` or `ignore`, with the paths in it.
#[derive(Debug, Clone, Default)]
pub struct VersionRules {
    /// As the settings list them, which is what the table's format records.
    pub listed: Tracking,
    paths: Vec<String>,
    derived: Vec<Derived>,
    naming: Naming,
}

/// How a change to one attribute is noticed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tracked {
    Not,
    InColumn,
    /// It has the name of a derived column that is not compared.
    InPlaceOfDerived,
    OnlyAt(Vec<String>),
    ExceptAt(Vec<String>),
}

impl VersionRules {
    pub fn new(
        rules: &Definition,
        column_name: impl Fn(&str) -> String,
        derived: &[Derived],
    ) -> Self {
        let names = rules.track.as_ref().or(rules.ignore.as_ref()).into_iter().flatten();
        // Tables store a summary of this set, which a substitute for a name must not change.
        let columns = names.clone().map(|it| before_substitution(&column_name(it)).to_owned());
        let listed = match rules.track {
            Some(_) => Tracking::Only(columns.collect()),
            None => Tracking::all_except(columns.collect()),
        };
        let paths = names.flat_map(|name| paths::spellings(name, rules));
        let paths = paths.filter(|path| path.contains('.')).unique().collect();
        Self { listed, paths, derived: derived.to_vec(), naming: rules.names }
    }

    /// Which of a table's columns the engines compare. Other tracked values are compared by their
    /// hash, in `_cdc_rescued_hash`, so that no engine has to look inside a value.
    pub fn compared(&self, columns: &[Column]) -> Tracking {
        let names = columns.iter().map(|column| before_substitution(&column.name));
        let others = names.filter(|name| self.of(name, columns) != Tracked::InColumn);
        Tracking::all_except(
            others.filter(|it| !it.starts_with(PREFIX)).map(str::to_owned).collect(),
        )
    }

    /// For the attribute that has this one of the `columns`, or would have.
    pub fn of(&self, column: &str, columns: &[Column]) -> Tracked {
        let name = before_substitution(column);
        let rests = self.paths.iter().filter_map(|path| inside(path, name, self.naming));
        let rests = rests.map(str::to_owned).sorted().dedup().collect_vec();
        match (&self.listed, self.listed.includes(column)) {
            (Tracking::Only(_), false) if !rests.is_empty() => Tracked::OnlyAt(rests),
            (Tracking::Except(_), true) if !rests.is_empty() => Tracked::ExceptAt(rests),
            (_, false) => Tracked::Not,
            (_, true) if self.follows_from_another(column, columns) => Tracked::InPlaceOfDerived,
            (_, true) => Tracked::InColumn,
        }
    }

    /// Comparing such a column would open a false version for every row that is older than it.
    /// One that `extract` fills must still be compared if `track` lists it without its attribute.
    fn follows_from_another(&self, column: &str, columns: &[Column]) -> bool {
        self.derived.iter().filter(|it| it.column == column).any(|derived| {
            columns.iter().any(|source| derived.is_part_of(&source.name))
                && !(matches!(self.listed, Tracking::Only(_)) && derived.cut_from().is_some())
        })
    }

    /// Whether a path reaches into this column.
    pub fn splits(&self, column: &str) -> bool {
        matches!(self.of(column, &[]), Tracked::OnlyAt(_) | Tracked::ExceptAt(_))
    }

    /// As much of the value as makes a version.
    pub fn part<'a>(&self, tracked: &Tracked, value: &'a Value) -> Option<Cow<'a, Value>> {
        match tracked {
            Tracked::Not => None,
            Tracked::InColumn | Tracked::InPlaceOfDerived => Some(Cow::Borrowed(value)),
            Tracked::OnlyAt(rests) => {
                let at = |rest: &String| paths::part_at(value, rest, self.naming);
                let parts = rests.iter().map(|rest| at(rest).map_or(Value::Null, Cow::into_owned));
                let parts = parts.collect_vec();
                (!parts.iter().all(Value::is_null)).then_some(Cow::Owned(Value::List(parts)))
            }
            Tracked::ExceptAt(rests) => {
                let rests = rests.iter().map(String::as_str).collect_vec();
                paths::without(value, &rests, self.naming).map(Cow::Owned)
            }
        }
    }
}

/// The text of `_cdc_rescued_hash`: the hash of the tracked values that are rescued, then `+` and
/// that of the tracked parts. The two stay apart, since only the first can be made from a stored row.
pub fn joined_hashes(rescued: Option<String>, parts: Option<&str>) -> Option<String> {
    match parts {
        Some(parts) => Some(format!("{}+{parts}", rescued.unwrap_or_default())),
        None => rescued,
    }
}

/// The two halves of [`joined_hashes`].
pub fn split_hashes(text: Option<&str>) -> (Option<&str>, Option<&str>) {
    match text.and_then(|text| text.split_once('+')) {
        Some((rescued, parts)) => (Some(rescued).filter(|it| !it.is_empty()), Some(parts)),
        None => (text, None),
    }
}
