//! Columns whose value is a part of an attribute: a nested value, or text cut out by a pattern.
//!
//! They are read from an item whose private values are concealed already, so they can show none.

use std::borrow::Cow;

use super::names::is_column_name;
use super::paths::{self, inside, member_at, part_at};
use crate::change::{Item, Text, Value};
use crate::config::{Definition, Naming};
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Derived {
    /// The path, or the part's name in its pattern. Reports and `_cdc_rescued` use it.
    pub name: Text,
    pub column: String,
    /// Each spelling of the path, or of the attribute that the pattern is for.
    sources: Vec<String>,
    /// The pattern, and which of its parts this is.
    cut: Option<(Pattern, usize)>,
    naming: Naming,
}

impl Derived {
    pub fn all(rules: &Definition, column_name: impl Fn(&str) -> String) -> Result<Vec<Self>> {
        let new = |name: &str, sources, cut| Self {
            name: name.into(),
            column: column_name(name),
            sources,
            cut,
            naming: rules.names,
        };
        let of_path = |path: &String| new(path, paths::spellings(path, rules), None);
        let mut all: Vec<_> = paths::declared_paths(rules).map(of_path).collect();
        for (attribute, text) in &rules.extract {
            let pattern = Pattern::parse(text).map_err(|cause| {
                Error::usage(cause)
                    .at(format!("extract.{attribute}"))
                    .with_hint(r#"write a pattern such as "ORDER#{order_date}#{order_id}""#)
            })?;
            for (at, (name, _)) in pattern.parts.iter().enumerate() {
                let cut = Some((pattern.clone(), at));
                all.extend(
                    name.as_ref().map(|it| new(it, paths::spellings(attribute, rules), cut)),
                );
            }
        }
        Ok(all)
    }

    /// The attribute that a pattern cuts it out of. `None` for a path.
    pub fn cut_from(&self) -> Option<&str> {
        self.cut.as_ref().and(self.sources.first()).map(String::as_str)
    }

    /// The paths of the values that hold it: `a` and `a.b` for `a.b.c`, or the pattern's attribute.
    pub fn source_paths(&self) -> impl Iterator<Item = &str> {
        let path = self.cut_from().unwrap_or(&self.name);
        path.match_indices('.').map(|(at, _)| &path[..at]).chain(self.cut_from())
    }

    /// Whether it is a part of the attribute that has this column.
    pub fn is_part_of(&self, column: &str) -> bool {
        let rest = if self.cut.is_some() { paths::below } else { inside };
        column != self.column
            && self.sources.iter().any(|it| rest(it, column, self.naming).is_some())
    }

    pub fn value<'a>(&self, key: &'a Item, image: &'a Item) -> Option<Cow<'a, Value>> {
        let Some((pattern, at)) = &self.cut else {
            return image.iter().find_map(|(name, value)| {
                let rest = self.sources.iter().find_map(|path| inside(path, name, self.naming))?;
                part_at(value, rest, self.naming)
            });
        };
        let find = |item| self.sources.iter().find_map(|it| member_at(item, it, self.naming));
        let source = find(key).or_else(|| find(image))?;
        Some(Cow::Owned(pattern.part(&source.to_text(), *at)?.into()))
    }
}

/// Such as `ORDER#{date}#*`.
#[derive(Debug, Clone, PartialEq)]
struct Pattern {
    prefix: String,
    /// Each part's name, which is `None` for `*`, and the text that follows the part.
    parts: Vec<(Option<String>, String)>,
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let split = |text: &'_ str| {
            let (literal, rest) = text.split_at(text.find(['{', '*']).unwrap_or(text.len()));
            (literal.to_owned(), rest.to_owned())
        };
        let (prefix, mut rest) = split(text);
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (name, after) = match rest.strip_prefix('{') {
                None => (None, &rest[1..]),
                Some(open) => {
                    let (name, after) = open.split_once('}').ok_or("a { is not closed")?;
                    if !is_column_name(&name.to_lowercase()) {
                        return Err(format!("{name:?} cannot name a column; use a-z, 0-9 and _"));
                    }
                    (Some(name.to_owned()), after)
                }
            };
            let (literal, after) = split(after);
            if literal.is_empty() && !after.is_empty() {
                return Err("two parts have no text between them".to_owned());
            }
            parts.push((name, literal));
            rest = after;
        }
        match parts.iter().any(|(name, _)| name.is_some()) {
            true => Ok(Self { prefix, parts }),
            false => Err("it names no column in braces".to_owned()),
        }
    }

    /// A part ends where the text after it first occurs, and the last part takes the rest.
    fn part<'a>(&self, text: &'a str, wanted: usize) -> Option<&'a str> {
        let (mut rest, mut found) = (text.strip_prefix(&self.prefix)?, None);
        for (at, (_, literal)) in self.parts.iter().enumerate() {
            let part;
            (part, rest) = match at + 1 == self.parts.len() {
                true => (rest.strip_suffix(literal)?, ""),
                false => rest.split_once(literal)?,
            };
            found = found.or((at == wanted).then_some(part));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_found_only_if_the_whole_pattern_matches() {
        for (pattern, text, expected) in [
            ("CUST#{id}", "CUST#1#2", Some("1#2")),
            ("CUST#{id}", "cust#1", None),
            ("{id}#{rest}", "a#b#c", Some("a")),
            ("O#{id}#ITEM#*", "O#1#2#ITEM#3", Some("1#2")),
            ("O#{id}#ITEM#*", "O#1", None),
            ("{id}.json", "é.json.json", Some("é.json")),
        ] {
            assert_eq!(Pattern::parse(pattern).unwrap().part(text, 0), expected, "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_read_says_why() {
        for (pattern, cause) in [
            ("A#{id", "not closed"),
            ("A#{a}{b}", "no text between"),
            ("A#*", "names no column"),
            ("A#{a b}", "cannot name a column"),
            ("A#{}", "cannot name a column"),
        ] {
            assert!(Pattern::parse(pattern).unwrap_err().contains(cause), "{pattern}");
        }
    }
}
