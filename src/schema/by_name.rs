//! What is worked out once for each attribute name, and looked up for every item.

use foldhash::HashMap;

use crate::change::{Item, Names, Text};

#[derive(Default)]
pub struct ByName<T> {
    all: HashMap<Text, T>,
    /// Most items have the names of the one before.
    last: (Names, Vec<T>),
}

impl<T: Copy> ByName<T> {
    pub fn get(&mut self, name: &Text, work_out: impl FnOnce(&Text) -> T) -> T {
        match self.all.get(name) {
            Some(known) => *known,
            None => *self.all.entry(name.clone()).or_insert(work_out(name)),
        }
    }

    /// One for each of the item's attributes.
    #[inline]
    pub fn of(&mut self, item: &Item, mut work_out: impl FnMut(&Text) -> T) -> &[T] {
        if self.last.0 != *item.names() {
            let each = item.names().iter().map(|name| self.get(name, &mut work_out)).collect();
            self.last = (item.names().clone(), each);
        }
        &self.last.1
    }
}
