//! `exclude` and `hash`, which act before anything is staged, logged, rescued or set aside.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::value::RawValue;
use sha2::Sha256;

use crate::change::{Change, Item, Record, Text, Value};
use crate::config::Target;
use crate::error::{Error, Result};
use crate::source::json::parse_item;

/// A shorter secret could be guessed, and then so could the values.
const MIN_SECRET_BYTES: usize = 16;

type RawObject = BTreeMap<String, Box<RawValue>>;

#[derive(Clone, Default)]
pub struct Privacy {
    exclude: Vec<String>,
    hash: Vec<String>,
    hasher: Option<Hmac<Sha256>>,
}

impl Privacy {
    pub fn new(target: &Target, secret: Option<&str>) -> Result<Self> {
        let hasher = secret
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .and_then(|secret| Hmac::new_from_slice(secret.as_bytes()).ok());
        if !target.hash.is_empty() && hasher.is_none() {
            return Err(Error::usage("hash needs a secret").next(format!("set DYNABERG_HASH_SECRET to at least {MIN_SECRET_BYTES} characters, and never change it")));
        }
        let hash =
            itertools::Itertools::unique_by(target.hash.iter(), |path| path.to_ascii_lowercase())
                .cloned()
                .collect();
        Ok(Self { exclude: target.exclude.clone(), hash, hasher })
    }

    pub fn is_empty(&self) -> bool {
        self.exclude.is_empty() && self.hash.is_empty()
    }

    /// These rules, and excluding whatever else the others hide.
    pub fn widened<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Self {
        let mut widened = self.clone();
        widened.exclude.extend(
            others
                .flat_map(|other| other.exclude.iter().chain(&other.hash))
                .filter(|path| !self.hash.contains(path))
                .cloned(),
        );
        widened
    }

    pub fn conceal(&self, change: &mut Change) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        if let Some(path) = self
            .exclude
            .iter()
            .find(|path| change.key.iter().any(|(name, _)| name.eq_ignore_ascii_case(path)))
        {
            return Err(Error::usage(format!("exclude names {path}, which is part of the key"))
                .next("list it under hash instead"));
        }
        for item in
            [Some(&mut change.key), change.new.as_mut(), change.old.as_mut()].into_iter().flatten()
        {
            self.conceal_item(item, &change.record);
        }
        self.note_hashed(&mut change.record);
        // A plain hash over the whole content would let a short hidden value be guessed.
        let hash = || Change::content_hash(&change.key, change.new.as_ref(), change.old.as_ref());
        if let Some(position) = change.position.rehashed(hash) {
            change.position = position;
        }
        Ok(())
    }

    pub fn conceal_item(&self, item: &mut Item, record: &Record) {
        for path in &self.exclude {
            visit(item, path, &|_| None);
        }
        for path in self
            .hash
            .iter()
            .filter(|path| !record.hashed.iter().any(|done| done.eq_ignore_ascii_case(path)))
        {
            visit(item, path, &|value| {
                if value.is_null() { Some(Value::Null) } else { self.keyed_hash(value) }
            });
        }
    }

    fn keyed_hash(&self, value: &Value) -> Option<Value> {
        let digest = self.hasher.clone()?.chain_update(value.to_text().as_bytes()).finalize();
        Some(hex::encode(digest.into_bytes()).as_str().into())
    }

    fn note_hashed(&self, record: &mut Record) {
        for path in &self.hash {
            if !record.hashed.contains(path) {
                record.hashed.push(path.clone());
            }
        }
    }

    /// Conceals a record that could not be parsed. `false` if it is too broken to find its
    /// attributes in; its content is then withheld.
    pub fn conceal_unparsed(&self, record: &mut Record) -> bool {
        if self.is_empty() {
            return true;
        }
        let concealed = serde_json::from_slice(&record.json)
            .ok()
            .and_then(|object| self.conceal_object(object, record, true));
        record.json =
            concealed.as_ref().map(|json| json.get().to_owned().into()).unwrap_or_default();
        self.note_hashed(record);
        concealed.is_some()
    }

    fn conceal_object(
        &self,
        mut object: RawObject,
        record: &Record,
        is_outermost: bool,
    ) -> Option<Box<RawValue>> {
        let mut has_images = false;
        for (field, content) in object.iter_mut().filter(|(_, content)| content.get() != "null") {
            let inner = || serde_json::from_str(content.get()).ok();
            *content = match field.as_str() {
                "Keys" | "NewImage" | "OldImage" => self.conceal_image(inner()?, record)?,
                "dynamodb" if is_outermost => self.conceal_object(inner()?, record, false)?,
                "userIdentity" | "Metadata" | "hashed" => continue,
                // An image under a misspelt name must not get through.
                _ if content.get().starts_with(['{', '[']) => return None,
                _ => continue,
            };
            has_images = true;
        }
        has_images.then(|| serde_json::value::to_raw_value(&object).ok()).flatten()
    }

    /// An attribute that a rule reaches into is left out if it cannot be read.
    fn conceal_image(&self, image: RawObject, record: &Record) -> Option<Box<RawValue>> {
        let mut concealed = RawObject::new();
        for (name, content) in image {
            if !self.exclude.iter().chain(&self.hash).any(|path| below(path, &name).is_some()) {
                concealed.insert(name, content);
            } else if let Some(mut item) = readable_attribute(name, content) {
                self.conceal_item(&mut item, record);
                concealed.append(&mut serde_json::from_str(&item.to_dynamodb_json()).ok()?);
            }
        }
        serde_json::value::to_raw_value(&concealed).ok()
    }
}

fn readable_attribute(name: String, content: Box<RawValue>) -> Option<Item> {
    parse_item(&serde_json::to_string(&RawObject::from([(name, content)])).ok()?).ok()
}

/// What can be read of the key and the images of a record that could not be parsed.
pub fn readable_parts(record: &Record) -> (Item, Vec<Item>) {
    let object = |json: &[u8]| serde_json::from_slice::<RawObject>(json).ok();
    let outer = object(&record.json).unwrap_or_default();
    let fields =
        outer.get("dynamodb").and_then(|inner| object(inner.get().as_bytes())).unwrap_or(outer);
    let part = |field: &str| {
        Some(
            object(fields.get(field)?.get().as_bytes())?
                .into_iter()
                .filter_map(|(name, content)| readable_attribute(name, content))
                .flatten()
                .collect(),
        )
    };
    (
        part("Keys").unwrap_or_default(),
        ["NewImage", "OldImage"].into_iter().filter_map(part).collect(),
    )
}

/// The rest of `path` below the attribute `name`: empty if it names the attribute itself.
/// Case is ignored and a dot may be part of a name, since hiding too much is the safer mistake.
fn below<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let (head, rest) =
        path.split_at_checked(name.len()).filter(|(head, _)| head.eq_ignore_ascii_case(name))?;
    if rest.is_empty() && !head.is_empty() {
        Some("")
    } else {
        rest.strip_prefix('.').filter(|rest| !rest.is_empty())
    }
}

/// Replaces or removes every value at `path`, through maps and each element of lists.
fn visit(item: &mut Item, path: &str, replace: &dyn Fn(&Value) -> Option<Value>) {
    let reached: Vec<(Text, &str)> =
        item.iter().filter_map(|(name, _)| Some((name.clone(), below(path, name)?))).collect();
    for (name, rest) in reached {
        if !rest.is_empty() {
            item.get_mut(&name).into_iter().for_each(|value| descend(value, rest, replace));
        } else if let Some(replacement) = item.remove(&name).as_ref().and_then(replace) {
            item.insert(name, replacement);
        }
    }
}

fn descend(value: &mut Value, path: &str, replace: &dyn Fn(&Value) -> Option<Value>) {
    match value {
        Value::Map(item) => visit(item, path, replace),
        Value::List(elements) => {
            elements.iter_mut().for_each(|element| descend(element, path, replace))
        }
        _ => {}
    }
}
