//! Routes and conceals what can still be read of a record that could not be parsed.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::value::RawValue;

use super::{Concealment, Privacy, Routed, Target};
use crate::change::{Item, Position, Record, Rejected, Step, Text, Time, epoch_time};
use crate::error::Result;
use crate::source::json::{parse_item, scalar_text};

type RawObject = BTreeMap<String, Box<RawValue>>;

/// A broken record goes to the targets that it seems to be for, and to all if to none.
/// Where that is in doubt, it loses what any target hides.
pub fn route(rejected: &Rejected, targets: &[Arc<Target>], shares: &mut [Routed]) -> Result<()> {
    let record = &rejected.record;
    let (key, images, unreadable) = readable_parts(record);
    let verdicts = |target: &Target| {
        let images = images.iter().map(Some).pad_using(1, |_| None);
        let filter = &target.route.filter;
        let may_be_excepted = unreadable.iter().any(|name| filter.excepts_by(name));
        images
            .map(|image| !may_be_excepted && filter.takes(&key, image) == Some(true))
            .collect_vec()
    };
    let is_claimed = record.routing.is_none()
        && targets.iter().any(|target| {
            !target.route.filter.takes_everything()
                && target.reads(record)
                && verdicts(target).contains(&true)
        });
    for (target, share) in targets.iter().zip(shares) {
        let verdicts = verdicts(target);
        if !target.reads(record) || (is_claimed && !verdicts.contains(&true)) {
            share.unmatched += 1;
            continue;
        }
        target.privacy.check_key(key.names().iter().map(Text::as_str))?;
        let (mut rejected, mut step) = (rejected.clone(), record.step());
        if record.routing.is_none() && verdicts.contains(&false) {
            let widened = target.privacy.widened(targets.iter().map(|other| &other.privacy));
            conceal(&widened, &mut rejected);
        } else {
            conceal(&target.privacy, &mut rejected);
            step = if record.routing.is_none() { Step::Matched } else { step };
        }
        rejected.record.routing = Some(target.routing_after(record, step));
        share.reject(rejected)?;
    }
    Ok(())
}

fn object(json: &[u8]) -> Option<RawObject> {
    serde_json::from_slice(json).ok()
}

/// The members beside the images.
fn fields_of(record: &Record) -> RawObject {
    let outer = object(&record.json).unwrap_or_default();
    outer.get("dynamodb").and_then(|inner| object(inner.get().as_bytes())).unwrap_or(outer)
}

pub fn readable_key(record: &Record) -> Item {
    readable_parts(record).0
}

/// Attributes among which the key is, if any of it can be read. In text that is no JSON, they
/// are the first values that stand as `"name":{"S":"value"`.
pub fn likely_key(record: &Record) -> Item {
    let (key, images, _) = readable_parts(record);
    if !key.is_empty() || !images.is_empty() {
        return images.into_iter().take(1).chain([key]).flatten().collect();
    }
    let quoted = between_quotes(record).into_iter().skip(1).step_by(2).collect_vec();
    let scalars = quoted.array_windows().filter(|[_, tag, _]| ["S", "N", "B"].contains(&&**tag));
    scalars.rev().map(|[name, _, value]| (name.as_str(), value.as_str().into())).collect()
}

/// The record's text, split at the quotes of JSON strings, and with their escapes decoded.
pub fn between_quotes(record: &Record) -> Vec<String> {
    let mut is_escaped = false;
    let is_quote = |it: char| {
        let is_quote = it == '"' && !is_escaped;
        is_escaped = it == '\\' && !is_escaped;
        is_quote
    };
    let decoded =
        |part: &str| serde_json::from_str(&format!("\"{part}\"")).unwrap_or_else(|_| part.into());
    String::from_utf8_lossy(&record.json).split(is_quote).map(decoded).collect()
}

pub fn time_written(record: &Record) -> Option<Time> {
    let fields = fields_of(record);
    let at = |path: &[&str]| {
        let member = |json: &RawValue, name: &&str| object(json.get().as_bytes())?.remove(*name);
        let first = fields.get(path[0])?.clone();
        let json = path[1..].iter().try_fold(first, |json, name| member(&json, name))?;
        scalar_text(json.get()).map(String::from)
    };
    let text = at(&["ApproximateCreationDateTime"])
        .or_else(|| at(&["Metadata", "WriteTimestampMicros", "N"]));
    (text.and_then(|text| epoch_time(&text).or_else(|| Time::parse(&text))))
        .or_else(|| Position::time_written(&at(&["position"])?))
}

pub fn remove_old_image(record: &mut Record) {
    let (mut outer, mut fields) = (object(&record.json).unwrap_or_default(), fields_of(record));
    if fields.remove("OldImage").is_none() {
        return;
    }
    match serde_json::value::to_raw_value(&fields) {
        Ok(inner) if outer.contains_key("dynamodb") => drop(outer.insert("dynamodb".into(), inner)),
        _ => outer = fields,
    }
    record.json = serde_json::to_vec(&outer).unwrap_or_default().into();
}

/// What can be read of the key and the images, and the attributes that cannot.
fn readable_parts(record: &Record) -> (Item, Vec<Item>, Vec<String>) {
    let (fields, mut unreadable) = (fields_of(record), Vec::new());
    let mut part = |field: &str| {
        let attributes = object(fields.get(field)?.get().as_bytes())?.into_iter();
        let (read, failed): (Vec<Item>, Vec<_>) = attributes
            .map(|(name, json)| read_attribute(name.clone(), json).ok_or(name))
            .partition_result();
        unreadable.extend(failed);
        Some(read.into_iter().flatten().collect::<Item>())
    };
    let images = ["NewImage", "OldImage"].into_iter().filter_map(&mut part).collect();
    let key = part("Keys").unwrap_or_default();
    unreadable.retain(|name| key.get_in_any_case(name).is_none());
    (key, images, unreadable)
}

fn read_attribute(name: String, json: Box<RawValue>) -> Option<Item> {
    parse_item(&serde_json::to_string(&RawObject::from([(name, json)])).ok()?).ok()
}

/// If the record is too broken to find its attributes in, all of its content is withheld.
pub fn conceal(privacy: &Privacy, rejected: &mut Rejected) {
    if privacy.is_empty() || rejected.record.json.is_empty() {
        return;
    }
    let object = serde_json::from_slice(&rejected.record.json).ok();
    let concealed = object.and_then(|object| conceal_object(privacy, object, rejected, true));
    if concealed.is_none() {
        rejected.reason +=
            "; its content is withheld, since private attributes cannot be found in it";
    }
    rejected.record.json = concealed.map(|json| json.get().to_owned().into()).unwrap_or_default();
}

fn conceal_object(
    privacy: &Privacy,
    mut object: RawObject,
    rejected: &mut Rejected,
    is_outermost: bool,
) -> Option<Box<RawValue>> {
    let mut has_images = false;
    for (field, content) in object.iter_mut().filter(|(_, content)| content.get() != "null") {
        let inner = || serde_json::from_str(content.get()).ok();
        *content = match field.as_str() {
            "Keys" | "NewImage" | "OldImage" => conceal_image(privacy, inner()?, rejected)?,
            "dynamodb" if is_outermost => conceal_object(privacy, inner()?, rejected, false)?,
            "userIdentity" | "Metadata" | "hashed" => continue,
            // An image under a misspelt name must not get through.
            _ if content.get().starts_with(['{', '[']) => return None,
            _ => continue,
        };
        has_images = true;
    }
    has_images.then(|| serde_json::value::to_raw_value(&object).ok()).flatten()
}

/// An unreadable attribute that may hold something private becomes `{}`. That is no valid value,
/// so the record is not mistaken for a whole one when it is redriven.
fn conceal_image(
    privacy: &Privacy,
    image: RawObject,
    rejected: &mut Rejected,
) -> Option<Box<RawValue>> {
    let mut concealed = RawObject::new();
    for (name, json) in image {
        let concealment = privacy.concealment(&name);
        match read_attribute(name.clone(), json.clone()) {
            Some(mut item) if concealment.is_some() => {
                privacy.conceal_item(&mut item, rejected.record.hashed(), &mut |_| {}).ok()?;
                concealed.append(&mut serde_json::from_str(&item.to_dynamodb_json()).ok()?);
            }
            None if concealment.is_some() || privacy.is_mentioned_in(json.get()) => {
                // The parser's reason may name members of it.
                rejected.reason = format!(
                    "its attribute {} cannot be read, and is withheld as private",
                    name.escape_debug()
                );
                if concealment != Some(Concealment::Excluded) {
                    concealed.insert(name, RawValue::from_string("{}".to_owned()).ok()?);
                }
            }
            _ => drop(concealed.insert(name, json)),
        }
    }
    serde_json::value::to_raw_value(&concealed).ok()
}
