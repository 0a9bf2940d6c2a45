//! Records a definition in such a way that no writer can go on by an earlier one.

use super::Writer;
use super::state::Loaded;
use crate::config::Definition;
use crate::engine::{Alteration, Write};
use crate::error::{Error, Result};
use crate::schema::Table;
use crate::schema::change_table::is_change_table;

impl Writer {
    /// Every merge and append that was planned before fails with a conflict, and is planned again.
    /// So does this call, if the table's columns or its definition are no longer those of `loaded`.
    /// A table that does not exist yet only gets the definition.
    pub async fn record_revision(&self, loaded: &Loaded, definition: &Definition) -> Result<()> {
        let link = self.context.journal.save_definition(&self.name, definition).await?;
        let columns = loaded.stored.columns.clone();
        let Some(old) = columns.map(|it| Table::recognize(&self.name, it)).transpose()?.flatten()
        else {
            return Ok(());
        };
        let new = old.revised(&link)?;
        let (name, mut companions) = (self.name.changes(), Vec::new());
        let of_changes = self.context.engine.load(&name).await.map_err(|it: Error| it.at(&name))?;
        if let Some(columns) = of_changes.filter(|columns| is_change_table(columns)) {
            companions.push(
                Alteration::of_metadata(name, columns.clone(), columns).with_revision_of(&new),
            );
        }
        let table = Alteration::of_metadata(old.name, old.columns, new.columns);
        self.write(Write::Alter { companions: &companions, table: &table }).await.map(drop)
    }
}
