//! Relocated tables in the hands of PyIceberg and Trino.

use super::*;
use crate::support::lake::Run;
use crate::support::stack;

/// Runs Python in which `catalog` is this warehouse's, and `db` the lake's database.
fn python(lake: &Lake, warehouse: &str, script: &str) -> String {
    let script = format!(
        "import sys, pyarrow as pa, pyarrow.parquet as pq\nfrom read_table import *\n\
         db, warehouse = sys.argv[1:]\ncatalog = local_catalog(Path(warehouse))\n{script}"
    );
    let mut command = lake.program(stack::python());
    command.env("PYTHONPATH", project_path("tests/stack")).env("PYTHONDONTWRITEBYTECODE", "1");
    let output = command.args(["-c", &script, &lake.id, &lake.path(warehouse)]).output();
    Run::from(output.unwrap()).ok().stdout
}

/// Prints all that must stay, and checks each recorded path and size.
const DESCRIBE: &str = "
size = lambda uri: os.path.getsize(uri.removeprefix('file://'))
for name in sorted(catalog.list_tables(db)):
    if name[1] == 'outside':
        continue
    table = catalog.load_table(name)
    print(name, table.metadata.table_uuid, table.history(), sorted(table.refs().items()))
    for snapshot in sorted(table.snapshots(), key=lambda it: it.sequence_number):
        rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
        print(snapshot.snapshot_id, snapshot.parent_snapshot_id, snapshot.sequence_number, sorted(map(str, rows)))
        for manifest in snapshot.manifests(table.io):
            assert size(manifest.manifest_path) == manifest.manifest_length
            for entry in manifest.fetch_manifest_entry(table.io, discard_deleted=False):
                file = entry.data_file
                print(entry.status, entry.snapshot_id, entry.sequence_number, entry.file_sequence_number, file.partition, file.record_count)
                assert warehouse in file.file_path or 'elsewhere' in file.file_path
                assert size(file.file_path) == file.file_size_in_bytes
                if file.content == 1:
                    named = pq.ParquetFile(file.file_path.removeprefix('file://')).read()['file_path'].to_pylist()
                    bounds = [it[2147483546].decode() for it in (file.lower_bounds, file.upper_bounds)]
                    assert bounds == [named[0], named[-1]] and all(warehouse in it for it in named)
";

#[test]
#[ignore = "needs the stack: run make test"]
fn pyiceberg_finds_the_same_snapshots_also_in_the_tables_that_it_wrote() {
    let lake = lake_at("warehouse");
    lake.write("elsewhere/keep", "");
    let script = "
rows = lambda *ids: pa.Table.from_pylist([{'id': id, 'day': date(2024, 1, id), 'price': Decimal('1.50')} for id in ids])
elsewhere = f'{warehouse}/../elsewhere'
table = catalog.create_table((db, 'Their-Table'), rows(1).schema, f'file://{warehouse}/theirs',
    properties={'write.data.path': f'file://{warehouse}/their data'})
for id, folder in [(8, warehouse), (9, os.path.realpath(elsewhere))]:
    pq.write_table(rows(id), f'{folder}/added.parquet')
    table.add_files([f'{folder}/added.parquet'])
table.update_spec().add_identity('day').add_identity('price').commit()
table.append(rows(1, 2, 3))
table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, 'audit').commit()
table.delete('id = 2')
catalog.create_table((db, 'empty'), rows(1).schema, f'file://{warehouse}/empty')
catalog.create_table((db, 'outside'), rows(1).schema, f'file://{os.path.realpath(elsewhere)}/t')
catalog.load_table((db, 'h')).delete('id = 7')";
    python(&lake, "warehouse", script);
    let (before, elsewhere) = (python(&lake, "warehouse", DESCRIBE), files(lake.path("elsewhere")));
    let mut place = "warehouse";
    for next in ["a #1 é", "two words é %20"] {
        rename(&lake, place, next);
        place = next;
        (lake.run(&["relocate", "--warehouse", place]).exits(1))
            .says("outside: cannot be mended")
            .says("still reads 1 data file outside the warehouse")
            .says("1 table could not be relocated");
        assert_eq!(python(&lake, place, DESCRIBE), before);
    }
    let script = "
table = catalog.load_table((db, 'Their-Table'))
table.append(table.scan('id = 1').to_arrow())
print(sorted(table.scan().to_arrow()['id'].to_pylist()))";
    assert_eq!(python(&lake, place, script), "[1, 1, 3, 8, 9]\n");
    assert!(!Path::new(&lake.warehouse()).exists() && files(lake.path("elsewhere")) == elsewhere);
}

#[test]
#[ignore = "needs the stack: run make test"]
fn trino_reads_a_relocated_table() {
    let lake = lake_at("old");
    rename(&lake, "old", "warehouse");
    relocate(&lake, "warehouse");
    let catalog = rusqlite::Connection::open(lake.path("warehouse/catalog.db")).unwrap();
    let sql = "SELECT metadata_location FROM iceberg_tables WHERE table_name = 't'";
    let uri: String = catalog.query_row(sql, [], |row| row.get(0)).unwrap();
    let table = json!({ "database": lake.id, "table": "t", "metadata_location": uri });
    stack::control("register", &table);
    let sql = format!("SELECT count(*), count_if(\"round\" > 0) FROM {}", lake.table("t"));
    assert_eq!(lake.sql(&sql), ["17|3"]);
}
