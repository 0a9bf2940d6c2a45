//! The pending log: objects of routed changes that wait for the committer.

use std::io::Read;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use serde::Serialize;

use super::{Context, Routed, retry};
use crate::change::Time;
use crate::config::{Location, TableName, Target};
use crate::error::{Error, Result};
use crate::source::{self, Delivered};
use crate::store::Object;

/// Several times what the largest invocation, of 6 MB, can write.
const MAX_OBJECT_BYTES: u64 = 48 << 20;

/// One table's pending objects, oldest changes first.
pub struct Queue {
    pub target: Target,
    pub name: TableName,
    pub objects: Vec<Object>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Backlog {
    pub objects: u64,
    pub bytes: u64,
    /// When the object that has waited longest was written.
    pub oldest: Option<Time>,
}

impl Backlog {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        objects.into_iter().fold(Self::default(), |sum, object| Self {
            objects: sum.objects + 1,
            bytes: sum.bytes + object.size,
            oldest: sum.oldest.into_iter().chain([object.modified]).min(),
        })
    }
}

/// The queue of each table that the settings name or, if they name none, of each that has one.
pub async fn queues(context: &Context) -> Result<Vec<Queue>> {
    queues_below(context, &context.settings.warehouse.pending_logs()).await
}

/// As [`queues`], for any `root` that has a folder for each table.
pub async fn queues_below(context: &Context, root: &Location) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    for target in &context.settings.targets {
        let queue = |(name, objects)| Queue { target: target.clone(), name, objects };
        if let Some(name) = &target.table {
            queues.push(queue((name.clone(), list(context, &root.join(&name.to_string())).await?)));
            continue;
        }
        let table_of =
            |object: &Object| path_below(root, object).split('/').next()?.parse::<TableName>().ok();
        let found = list(context, root)
            .await?
            .into_iter()
            .filter_map(|object| Some((table_of(&object)?, object)));
        queues.extend(
            found.into_group_map().into_iter().map(queue).sorted_by(|a, b| a.name.cmp(&b.name)),
        );
    }
    Ok(queues)
}

pub async fn objects(context: &Context, name: &TableName) -> Result<Vec<Object>> {
    list(context, &context.settings.warehouse.pending_log(name)).await
}

/// The finished files below `folder`. On local disk, one that is being written has a hidden name.
pub async fn list(context: &Context, folder: &Location) -> Result<Vec<Object>> {
    let mut objects = retry(|| context.store.list(folder)).await?;
    objects.retain(|object| !object.location.name().starts_with('.'));
    Ok(objects)
}

pub fn path_below(folder: &Location, object: &Object) -> String {
    let path = object.location.to_string();
    let rest = path.strip_prefix(&folder.to_string()).unwrap_or(&path);
    rest.replace(std::path::MAIN_SEPARATOR, "/").trim_start_matches('/').to_owned()
}

/// The object as it is stored, or `None` if another committer has taken it since it was listed.
pub async fn fetch(context: &Context, object: &Object) -> Result<Option<Bytes>> {
    if object.size > MAX_OBJECT_BYTES {
        return Err(too_large().at(&object.location));
    }
    retry(|| context.store.get(&object.location)).await
}

/// All of an object's changes or none, and the length of their text.
pub fn decode(object: &Object, stored: &[u8]) -> Result<(Routed, usize)> {
    let mut text = Vec::new();
    let unzipped = MultiGzDecoder::new(stored).take(MAX_OBJECT_BYTES + 1).read_to_end(&mut text);
    let length = unzipped.map_err(|error| Error::input(error).at(&object.location))?;
    if length as u64 > MAX_OBJECT_BYTES {
        return Err(too_large().at(&object.location));
    }
    let delivered = source::live_event(&object.location.to_string(), text.into())?;
    let mut share = Routed::default();
    for Delivered { entry, .. } in delivered {
        match entry {
            Ok(mut change) => {
                // A dead letter can write its line again, so the text need not stay in memory.
                change.record.json = Bytes::new();
                share.changes.push(change);
            }
            Err(rejected) => share.rejected.push(rejected),
        }
    }
    Ok((share, length))
}

fn too_large() -> Error {
    Error::input(format!("it holds more than {} MiB", MAX_OBJECT_BYTES >> 20))
}
