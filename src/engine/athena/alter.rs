//! Lets Athena rewrite the rows of an alteration, where a cast converts them exactly.

use super::{Athena, sql};
use crate::engine::{Alteration, Written};
use crate::error::Result;

impl Athena {
    /// No statement can change a table's types and its rows in one commit. So Athena writes the
    /// files into a second table, and this process commits them to the first.
    pub(super) async fn alter(
        &self,
        companions: &[Alteration],
        table: &Alteration,
    ) -> Result<Written> {
        let (mut copied, mut bytes_scanned) = (None, 0);
        if table.can_be_cast()
            && let Some(snapshot) = self.native.create_copy(table).await?
            && let Some(statement) = sql::alter::copy_rows(table, Some(snapshot))
        {
            let outcome = self.client.attempt(&table.name, &statement, Vec::new()).await?;
            let copy = self.native.take_copy(table, snapshot).await?;
            match outcome {
                Ok(finished) => (copied, bytes_scanned) = (Some(copy), finished.bytes_scanned),
                Err(failure) if failure.has_too_many_partitions() => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(Written { bytes_scanned, ..self.native.alter(companions, table, copied).await? })
    }
}
