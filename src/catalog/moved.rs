//! Whether a local warehouse is where its catalog says, and where its files are if it is not.
//!
//! In all of these, `warehouse` is a canonical path.

use std::path::{Component, Path, PathBuf};

use super::uri::{location, uri};
use crate::config::Location;
use crate::error::Result;

pub const CATALOG_FILE: &str = "catalog.db";

/// Whether the metadata file that the catalog names belongs to this warehouse.
pub fn is_in_place(warehouse: &Path, recorded: &Path) -> bool {
    if !recorded.starts_with(warehouse) {
        return recorded.canonicalize().is_ok_and(|path| path.starts_with(warehouse));
    }
    // A warehouse can be moved or copied into a folder above it.
    former_place(warehouse, recorded)
        .is_none_or(|place| recorded.exists() && !place.join(CATALOG_FILE).exists())
}

/// Where the warehouse was when it recorded this metadata file, whose name is unique.
fn former_place<'a>(warehouse: &Path, recorded: &'a Path) -> Option<&'a Path> {
    let has_file = |place: &&Path| {
        *place != warehouse && below(place, recorded).is_some_and(|it| warehouse.join(it).is_file())
    };
    recorded.ancestors().skip(1).filter(has_file).last()
}

/// The rest of a path that stays inside this folder.
pub fn below<'a>(folder: &Path, path: &'a Path) -> Option<&'a Path> {
    let rest = path.strip_prefix(folder).ok()?;
    rest.components().all(|part| matches!(part, Component::Normal(_))).then_some(rest)
}

/// Translates the paths that one table records.
#[derive(Debug, Clone)]
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
    pub is_needed: bool,
}

impl Move {
    /// `None` if the warehouse does not have the table's metadata file.
    pub fn of(warehouse: &Path, metadata_uri: &str) -> Option<Self> {
        let Ok(Location::Local(recorded)) = location(metadata_uri) else {
            return None;
        };
        let is_needed = !is_in_place(warehouse, &recorded);
        let from = match former_place(warehouse, &recorded) {
            Some(place) if is_needed || !recorded.starts_with(warehouse) => place,
            _ if is_needed => return None,
            _ => warehouse,
        };
        Some(Self { from: from.to_owned(), to: warehouse.to_owned(), is_needed })
    }

    /// Where a recorded file or folder is now. `None` if it was outside the warehouse.
    pub fn path(&self, recorded: &str) -> Option<PathBuf> {
        let Ok(Location::Local(path)) = location(recorded) else {
            return None;
        };
        Some(self.to.join(below(&self.from, &path).or_else(|| below(&self.to, &path))?))
    }

    /// What was outside the warehouse keeps its URI.
    pub fn uri(&self, recorded: &str) -> Result<String> {
        self.path(recorded).map_or(Ok(recorded.to_owned()), |path| uri(&Location::Local(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_inside_the_warehouse_gets_a_new_uri() {
        let moved = Move { from: "/old/w".into(), to: "/new #1".into(), is_needed: true };
        for (recorded, expected) in [
            ("file:///old/w/t/a%20b", "/new #1/t/a%20b"),
            ("file:/old/w//t/a", "/new #1/t/a"),
            ("/old/w/t/a", "/new #1/t/a"),
            ("/old/w2/t/a", "/old/w2/t/a"),
            ("/old/w/../t/a", "/old/w/../t/a"),
            ("s3://old/w/t/a", "s3://old/w/t/a"),
        ] {
            assert_eq!(moved.uri(recorded).unwrap(), expected);
        }
    }
}
