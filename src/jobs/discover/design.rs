//! The tables that suit a sample: one for each entity, with its columns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::entities::{self, Entity};
use super::ids::{self, Cuts};
use super::items::{Items, values_by_name};
use super::key_parts::KeyParts;
use super::labels::labelled_keys;
use super::personal::{Personal, PersonalValues};
use super::personal_signs::has_email;
use super::table_names::{table_names, unused};
use super::types::{Chooser, Kind, data_words};
use super::words::{is_among, last_word, plain};
use crate::config::{Patterns, TableName};
use crate::schema::{ColumnType, MAX_DATA_COLUMNS, snake_case};

const CREATION_TIMES: &str = "created_at created created_on created_date created_time creation_date creation_time date_created ct";

pub struct Design {
    /// The key's attributes, as every table has them.
    pub key: Vec<DesignedColumn>,
    pub type_attribute: Option<String>,
    pub tables: Vec<DesignedTable>,
    /// Only a table of several entities has one.
    pub catch_all: Option<TableName>,
    pub items: u64,
}

pub struct DesignedTable {
    pub name: TableName,
    pub matches: Patterns,
    pub except: Vec<Patterns>,
    pub items: u64,
    /// The commonest form of each key attribute, with `*` for its data.
    pub masked_key: Vec<String>,
    pub extract: Vec<(String, String)>,
    pub columns: Vec<DesignedColumn>,
    /// How many attributes have no entry in `columns`.
    pub unlisted: usize,
    pub personal: Vec<Personal>,
    /// The attribute that says when an item was created, if all have one.
    pub created_at: Option<String>,
}

#[derive(Clone)]
pub struct DesignedColumn {
    /// `None` if it is only cut out of a key.
    pub attribute: Option<String>,
    pub name: String,
    pub kind: Kind,
    /// The key attribute that it is cut out of.
    pub cut_from: Option<String>,
}

impl DesignedColumn {
    /// Whether another attribute has the name that this one would get.
    pub fn is_renamed(&self) -> bool {
        self.attribute.as_ref().is_some_and(|attribute| snake_case(attribute) != self.name)
    }
}

impl Design {
    /// An ordinary table is named `table`, and entities are named in `database`.
    pub fn of(items: &Items, table: &TableName, database: &TableName) -> Self {
        let keys = labelled_keys(items);
        let (entities, type_attribute) = entities::find(items, &keys);
        let names = match entities.len() {
            1 => vec![table.clone()],
            _ => table_names(items, &entities, &keys)
                .into_iter()
                .map(|it| database.sibling(it))
                .collect(),
        };
        let mut personal = PersonalValues::default();
        for (entity, name) in entities.iter().zip(&names) {
            personal.add(items, &entity.places, name.table());
        }
        let cuts = ids::cuts(items, &entities, &keys, &personal);
        let data_words = data_words(items, &keys);
        let mut key = Vec::new();
        for attribute in &items.key {
            add_column(&mut key, attribute, Chooser::new(items, &data_words).key_column(attribute));
        }
        let designer = Designer { items, keys: &keys, key: &key, personal: &personal };
        let catch_all =
            (entities.len() > 1).then(|| database.sibling(super::table_names::CATCH_ALL.into()));
        let mut tables = itertools::izip!(entities, names, cuts)
            .map(|(entity, name, cuts)| {
                designer.table(entity, name, cuts, Chooser::new(items, &data_words))
            })
            .collect_vec();
        align_ids(&mut tables, key.len());
        let items = items.images.iter().filter(|image| image.is_latest).count() as u64;
        Self { key, type_attribute, tables, catch_all, items }
    }
}

struct Designer<'a> {
    items: &'a Items,
    keys: &'a [Vec<KeyParts>],
    key: &'a [DesignedColumn],
    personal: &'a PersonalValues,
}

impl Designer<'_> {
    fn table(
        &self,
        entity: Entity,
        name: TableName,
        cuts: Cuts,
        mut chooser: Chooser<'_>,
    ) -> DesignedTable {
        let values = values_by_name(self.items.at(&entity.places));
        let room = MAX_DATA_COLUMNS.saturating_sub(self.key.len() + cuts.columns.len());
        let listed = (values.iter())
            .filter(|(name, _)| !self.items.is_key(name) && !is_data(name))
            .sorted_by_key(|(_, values)| Reverse(values.len()))
            .take(room)
            // Of two attributes with one column name, the one that is spelled so keeps it.
            .sorted_by_cached_key(|(name, _)| (snake_case(name), snake_case(name) != **name));
        let mut columns = self.key.to_vec();
        for (attribute, values) in listed {
            add_column(&mut columns, attribute, chooser.column(attribute, values));
        }
        let personal = columns.iter().flat_map(|column| {
            let found = column.attribute.as_deref().and_then(|name| values.get_key_value(name));
            found.into_iter().flat_map(|(attribute, values)| {
                self.personal.paths(name.table(), attribute, values, &column.kind)
            })
        });
        let personal = personal.collect();
        let unlisted = values.len().saturating_sub(columns.len());
        let is_creation_time = |attribute: &&String, kind: &Kind| {
            is_among(&plain(attribute), CREATION_TIMES)
                && matches!(kind, Kind::Epoch(_) | Kind::Plain(ColumnType::Timestamp))
                && values.get(attribute.as_str()).is_some_and(|it| it.len() == entity.places.len())
        };
        let created_at = (columns.iter())
            .find_map(|it| it.attribute.as_ref().filter(|name| is_creation_time(name, &it.kind)))
            .cloned();

        for cut in cuts.columns.into_iter().rev() {
            let (kind, cut_from) = (Kind::Plain(cut.kind), Some(cut.attribute));
            match columns.iter_mut().find(|column| column.name == cut.name) {
                Some(column) if column.kind == kind => column.cut_from = cut_from,
                Some(column) => {
                    (column.kind, column.cut_from) = (Kind::Plain(ColumnType::String), cut_from)
                }
                None => columns.insert(
                    self.key.len(),
                    DesignedColumn { attribute: None, name: cut.name, kind, cut_from },
                ),
            }
        }
        let commonest = |key: &Vec<KeyParts>| {
            let counts = entity.places.iter().map(|place| key[*place].masked()).counts();
            counts.into_iter().map(|(form, count)| (count, form)).max().unwrap_or_default().1
        };
        DesignedTable {
            name,
            items: self.items.count(&entity.places),
            masked_key: self.keys.iter().map(commonest).collect(),
            matches: entity.matches,
            except: entity.except,
            extract: cuts.patterns,
            columns,
            unlisted,
            personal,
            created_at,
        }
    }
}

fn add_column(columns: &mut Vec<DesignedColumn>, attribute: &str, kind: Kind) {
    let name = unused(&snake_case(attribute), |name| columns.iter().any(|it| it.name == name));
    columns.push(DesignedColumn {
        attribute: Some(attribute.to_owned()),
        name,
        kind,
        cut_from: None,
    });
}

/// Whether an attribute's name is an id, a date or an address, which must not be printed.
fn is_data(attribute: &str) -> bool {
    has_email(attribute) || attribute.bytes().filter(u8::is_ascii_digit).count() > 3
}

/// Gives an id one type in all tables, so that they join. Text holds any id, so it is a number only
/// if an attribute has it as one, and all others agree.
fn align_ids(tables: &mut [DesignedTable], key_length: usize) {
    let (number, text) = (Kind::Plain(ColumnType::Bigint), Kind::Plain(ColumnType::String));
    let cut = tables.iter().flat_map(|it| &it.columns).filter(|it| it.cut_from.is_some());
    let cut: BTreeSet<_> = cut.map(|column| column.name.clone()).collect();
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    for column in tables.iter_mut().flat_map(|table| table.columns.iter_mut().skip(key_length)) {
        let is_id =
            cut.contains(&column.name) || (last_word(&column.name) == "id" && column.name != "id");
        if is_id && [&number, &text].contains(&&column.kind) {
            ids.entry(column.name.clone()).or_default().push(column);
        }
    }
    for columns in ids.into_values() {
        let is_number = columns.iter().all(|column| column.kind == number)
            && columns.iter().any(|column| column.attribute.is_some());
        if !is_number {
            columns.into_iter().for_each(|column| column.kind = text.clone());
        }
    }
}
