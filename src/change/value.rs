//! DynamoDB's values, in a form where equal values compare equal.

use super::Number;

/// Text that needs no allocation up to 24 bytes, as most names and values are.
pub type Text = compact_str::CompactString;

/// One attribute value. Sets are sorted and hold no repeats: build them with [`Value::set`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Null,
    Bool(bool),
    String(Text),
    Number(Number),
    Binary(Vec<u8>),
    /// Members of one kind, named by DynamoDB's tag: `SS`, `NS` or `BS`.
    Set(SetKind, Vec<Value>),
    List(Vec<Value>),
    Map(Item),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SetKind {
    Strings,
    Numbers,
    Binaries,
}

impl Value {
    pub fn set(kind: SetKind, mut members: Vec<Value>) -> Self {
        members.sort_unstable();
        members.dedup();
        Self::Set(kind, members)
    }

    /// DynamoDB's name for the type.
    pub fn tag(&self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Bool(_) => "BOOL",
            Self::String(_) => "S",
            Self::Number(_) => "N",
            Self::Binary(_) => "B",
            Self::Set(SetKind::Strings, _) => "SS",
            Self::Set(SetKind::Numbers, _) => "NS",
            Self::Set(SetKind::Binaries, _) => "BS",
            Self::List(_) => "L",
            Self::Map(_) => "M",
        }
    }

    /// Roughly the length of its DynamoDB JSON.
    fn size(&self) -> usize {
        10 + match self {
            Self::Null | Self::Bool(_) => 0,
            Self::String(text) => text.len(),
            Self::Number(number) => number.as_str().len(),
            Self::Binary(bytes) => bytes.len(),
            Self::Set(_, members) | Self::List(members) => members.iter().map(Self::size).sum(),
            Self::Map(item) => item.size(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

/// Attributes sorted by name, each name once: an image, a key or a map.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Item(Vec<(Text, Value)>);

impl Item {
    /// Fails with a name that occurs twice, since keeping either value would drop the other.
    pub fn new(mut attributes: Vec<(Text, Value)>) -> Result<Self, Text> {
        // Names are short and soon differ, so a loop beats a call to `memcmp`.
        attributes.sort_unstable_by(|a, b| a.0.bytes().cmp(b.0.bytes()));
        match attributes.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(pair[0].0.clone()),
            None => Ok(Self(attributes)),
        }
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(candidate, _)| candidate.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.find(name).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.find(name).ok().map(|at| &mut self.0[at].1)
    }

    pub fn insert(&mut self, name: Text, value: Value) {
        match self.find(&name) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.find(name).ok().map(|at| self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Value)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    /// Roughly the length of its DynamoDB JSON, for bounding batches.
    pub fn size(&self) -> usize {
        self.iter().map(|(name, value)| name.len() + value.size()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A later attribute replaces an earlier one of its name.
impl<Name: Into<Text>> FromIterator<(Name, Value)> for Item {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(attributes: I) -> Self {
        let mut item = Self::default();
        for (name, value) in attributes {
            item.insert(name.into(), value);
        }
        item
    }
}

impl IntoIterator for Item {
    type Item = (Text, Value);
    type IntoIter = std::vec::IntoIter<(Text, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
