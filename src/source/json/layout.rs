//! How the last item was spelled. The next nearly always has the same attributes in the same
//! order, and comparing its text is quicker than parsing and sorting its names again.

use itertools::Itertools;

use super::Cursor;
use crate::change::{Item, Names, Text, Value};

#[derive(Debug, Default)]
pub struct Layout {
    heads: Vec<Head>,
    /// The heads' places in the order of their names. Empty after a change.
    by_name: Vec<usize>,
    names: Names,
}

/// What precedes an attribute's value, such as `"id":{"N":`.
#[derive(Debug, Default)]
struct Head {
    text: String,
    name: Text,
    tag: Tag,
}

/// DynamoDB's types.
#[derive(Debug, Clone, Copy, Default)]
pub enum Tag {
    String,
    Number,
    Binary,
    Bool,
    Null,
    Map,
    List,
    Strings,
    Numbers,
    Binaries,
    #[default]
    Unknown,
}

impl Tag {
    pub fn named(tag: &str) -> Self {
        match tag {
            "S" => Self::String,
            "N" => Self::Number,
            "B" => Self::Binary,
            "BOOL" => Self::Bool,
            "NULL" => Self::Null,
            "M" => Self::Map,
            "L" => Self::List,
            "SS" => Self::Strings,
            "NS" => Self::Numbers,
            "BS" => Self::Binaries,
            _ => Self::Unknown,
        }
    }
}

impl Layout {
    /// Passes the head that was last seen in this place, if it is next.
    #[inline]
    pub fn pass_head(&self, at: usize, cursor: &mut Cursor<'_>) -> Option<Tag> {
        self.heads.get(at).filter(|head| cursor.eat_text(&head.text)).map(|head| head.tag)
    }

    /// Learns the next attribute, which `cursor` stands before.
    pub fn learn(&mut self, at: usize, mut cursor: Cursor<'_>) -> Option<()> {
        self.by_name.clear();
        cursor.peek()?;
        let start = cursor;
        let name = cursor.name()?;
        let tag = cursor.eat(b'{').then(|| cursor.name())??;
        if at == self.heads.len() {
            self.heads.push(Head::default());
        }
        let head = self.heads.get_mut(at)?;
        (head.name, head.tag) = (Text::new(name), Tag::named(&tag));
        cursor.since(&start).clone_into(&mut head.text);
        Some(())
    }

    /// Takes the values of the first heads. Fails as [`Names::new`] does.
    #[inline]
    pub fn item(&mut self, values: &mut [Value]) -> Result<Item, Text> {
        if values.is_empty() {
            return Ok(Item::default());
        }
        if self.by_name.len() != values.len() {
            self.sort(values.len())?;
        }
        Ok(self
            .names
            .with_values(|at| std::mem::replace(&mut values[self.by_name[at]], Value::Null)))
    }

    fn sort(&mut self, count: usize) -> Result<(), Text> {
        let heads = self.heads.iter().take(count).enumerate();
        let (by_name, names) =
            heads.map(|(at, head)| (at, head.name.clone())).sorted_by(|a, b| a.1.cmp(&b.1)).unzip();
        (self.names, self.by_name) = (Names::new(names)?, by_name);
        Ok(())
    }
}
