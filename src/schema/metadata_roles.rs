//! The columns of `metadata_columns`. Each has its role as its comment, so that a table shows
//! which they are without its definition. This is a stored format.

use super::table::VALID_FROM;
use super::{Column, ColumnType, Table};
use crate::config::Definition;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetadataRole {
    ChangedAt,
    LoadedAt,
    Operation,
}

impl MetadataRole {
    const ALL: [Self; 3] = [Self::ChangedAt, Self::LoadedAt, Self::Operation];

    /// Its name in `metadata_columns`.
    pub fn setting(self) -> &'static str {
        match self {
            Self::ChangedAt => "changed_at",
            Self::LoadedAt => "loaded_at",
            Self::Operation => "operation",
        }
    }

    /// The role that the column's comment records.
    pub fn of(column: &Column) -> Option<Self> {
        let comment = column.comment.as_deref()?;
        let setting = comment.strip_prefix(r#"{"dynaberg":""#)?.strip_suffix(r#""}"#)?;
        Self::ALL.into_iter().find(|role| role.setting() == setting)
    }

    pub fn column(self, name: &str) -> Column {
        let kind = if self == Self::Operation { ColumnType::String } else { ColumnType::Timestamp };
        let comment = format!(r#"{{"dynaberg":"{}"}}"#, self.setting());
        Column { comment: Some(comment), ..Column::new(name, kind) }
    }

    /// The columns that these rules ask for, except one that is already the history's `load_time`.
    pub fn named_in(rules: &Definition) -> impl Iterator<Item = (Self, &String)> {
        let names = &rules.metadata_columns;
        let load_time = rules.history.as_ref().and_then(|history| history.load_time.as_ref());
        let loaded_at = names.loaded_at.as_ref().filter(|name| Some(*name) != load_time);
        let names = [names.changed_at.as_ref(), loaded_at, names.operation.as_ref()];
        Self::ALL.into_iter().zip(names).filter_map(|(role, name)| Some((role, name?)))
    }
}

impl Table {
    /// The columns whose comment gives them a role.
    pub fn metadata_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| MetadataRole::of(column).is_some())
    }

    /// As [`MetadataRole::of`], but a history's `load_time` has a role too.
    pub fn role_of(&self, column: &Column) -> Option<MetadataRole> {
        let load_time = self.history.as_ref().and_then(|history| history.load_time.as_deref());
        if load_time == Some(&column.name) {
            return Some(MetadataRole::LoadedAt);
        }
        MetadataRole::of(column)
    }

    /// Oldest first. There are several if the setting has named another column since.
    pub fn columns_with(&self, role: MetadataRole) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| self.role_of(column) == Some(role))
    }

    /// The roles whose values a row takes from its change as they are. In a history the others
    /// are derived, because a version that a late change splits keeps the image of its last change.
    pub(super) fn image_roles(&self) -> &'static [MetadataRole] {
        if self.history.is_some() { &[MetadataRole::LoadedAt] } else { &MetadataRole::ALL }
    }

    /// The column that a history's `versions::Origin::operation` is read from.
    pub fn operation_column(&self) -> Option<&Column> {
        self.columns_with(MetadataRole::Operation).next()
    }

    /// The columns that hold a history's `versions::Origin`.
    pub fn origin_columns(&self) -> impl Iterator<Item = &Column> {
        self.operation_column().into_iter().chain(self.column(VALID_FROM))
    }
}
