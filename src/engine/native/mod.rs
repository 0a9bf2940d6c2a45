//! Being written.
use super::*;
use crate::error::Error;
use async_trait::async_trait;
pub struct Native;
impl Native {
    pub fn new(_: &Settings, _: Store) -> Self {
        Self
    }
}
#[async_trait]
impl Engine for Native {
    async fn columns(&self, _: &TableName) -> Result<Option<Vec<Column>>> {
        Err(Error::failed("not built yet"))
    }
    async fn tables(&self, _: Option<&str>) -> Result<Vec<TableName>> {
        Err(Error::failed("not built yet"))
    }
    async fn write(&self, _: Write<'_>) -> Result<Written> {
        Err(Error::failed("not built yet"))
    }
    fn explain(&self, _: Write<'_>) -> Result<Vec<String>> {
        Err(Error::failed("not built yet"))
    }
    async fn read(&self, _: &Table, _: Selection) -> Result<Rows> {
        Err(Error::failed("not built yet"))
    }
    async fn inspect(&self, _: &Table) -> Result<Inspection> {
        Err(Error::failed("not built yet"))
    }
    async fn footprint(&self, _: &TableName) -> Result<Footprint> {
        Err(Error::failed("not built yet"))
    }
}
