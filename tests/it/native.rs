//! The native engine's tables in other hands: read, made and changed by PyIceberg and Trino.

mod stack {
    use itertools::Itertools;
    use serde_json::{Value, json};

    use crate::support::lake::{Run, lines, row};
    use crate::support::model::{History, assert_same_lines};
    use crate::support::records::{insert, modify, put, remove};
    use crate::support::{Backend, Lake, project_path, stack};

    /// Runs Python in which `catalog` is the lake's, as PyIceberg opens it, and `name` its table.
    fn python(lake: &Lake, warehouse: &str, script: &str) -> String {
        let catalog = match lake.backend {
            Backend::Local => "local_catalog(Path(sys.argv[2]))",
            _ => "glue_catalog()",
        };
        let script = format!(
            "import sys, pyarrow as pa\nfrom read_table import *\n\
             name, warehouse = sys.argv[1:]\ncatalog = {catalog}\n{script}"
        );
        let mut command = lake.program(stack::python());
        command.env("PYTHONPATH", project_path("tests/stack")).env("PYTHONDONTWRITEBYTECODE", "1");
        let output = command.args(["-c", &script, &lake.table("t"), warehouse]).output();
        Run::from(output.unwrap()).ok().stdout
    }

    fn pyiceberg(lake: &Lake, script: &str) -> String {
        python(lake, &lake.warehouse(), script)
    }

    fn pyiceberg_lines(lake: &Lake, columns: &str, filter: &str) -> Vec<String> {
        let script = format!(
            "for row in catalog.load_table(name).scan({filter:?}).to_arrow().to_pylist(maps_as_pydicts='strict'):\n\
             \trow = {{column.lower(): value for column, value in row.items()}}\n\
             \tprint(json.dumps(row, default=text, sort_keys=True, separators=(',', ':')))"
        );
        let output = pyiceberg(lake, &script);
        lines(
            &output.lines().map(|line| row(serde_json::from_str(line).unwrap())).collect_vec(),
            columns,
        )
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_tag_keeps_an_erased_item_until_it_is_dropped_and_pyiceberg_reads_the_rest() {
        let lake = Lake::new(Backend::Local);
        lake.replay(&["AGONE", "kept"].map(|id| insert(1, json!({ "id": id }))), &[]).ok();
        let manage = |call: &str| {
            let table = "table = catalog.load_table(name)";
            pyiceberg(&lake, &format!("{table}\ntable.manage_snapshots().{call}.commit()"))
        };
        manage("create_tag(table.current_snapshot().snapshot_id, 'audit')");
        lake.run(&["erase", "AGONE", "--yes"]).exits(1).says("a tag or branch");
        assert_eq!(pyiceberg_lines(&lake, "id", "true"), ["kept"]);
        manage("remove_tag('audit')");
        lake.run(&["erase", "AGONE", "--yes"]).ok();
        crate::private_values::search::assert_not_stored(&lake, "AGONE");
        assert_eq!(pyiceberg_lines(&lake, "id", "true"), ["kept"]);
    }

    /// An empty catalog, as PyIceberg makes it.
    fn pyiceberg_warehouse() -> Lake {
        let lake = Lake::new(Backend::Local);
        lake.write("warehouse/catalog.db", "");
        lake
    }

    fn show_to_trino(lake: &Lake) {
        if lake.backend == Backend::Local {
            let catalog = rusqlite::Connection::open(lake.path("warehouse/catalog.db")).unwrap();
            let sql = "SELECT metadata_location FROM iceberg_tables WHERE table_name = 't'";
            let uri: String = catalog.query_row(sql, [], |row| row.get(0)).unwrap();
            let table = json!({ "database": lake.id, "table": "t", "metadata_location": uri });
            stack::control("register", &table);
        }
    }

    /// Keys that differ only past the 64 bytes to which Parquet statistics are often cut.
    fn long_key(number: u64) -> String {
        format!("{}{number:04}", "k".repeat(80))
    }

    fn item(number: u64, round: u64) -> Value {
        let mut item = json!({
            "id": long_key(number),
            "price": { "N": format!("-{number}.{round}5") },
            "seen": format!("2024-01-0{} 00:00:00.00000{round}", 1 + number % 2),
            "tags": { "SS": ["x", format!("y{round}")] },
            "size": { "height": round, "label": null },
            "counts": { "a": [number, round] },
            "blob": { "B": "AP8=" },
        });
        if round > 1 {
            item["later"] = json!(format!("round {round}"));
        }
        item
    }

    fn others_read_what_show_prints(backend: Backend, mode: &str, partition_by: &str) {
        let lake = Lake::new(backend);
        lake.configure(&format!(
            "[[target]]\nmode = '{mode}'\npartition_by = [{partition_by}]\n[target.columns]\n\
             price = 'decimal(20,2)'\nseen = 'timestamp'\nsize = 'struct<height:int,label:string>'\n\
             counts = 'map<string,array<bigint>>'"
        ));
        // A file of several pages, and then enough commits for small files to be folded.
        lake.replay(&(0..1_500).map(|key| insert(0, item(key, 0))).collect_vec(), &[]).ok();
        let changes = (1..=8).flat_map(|round| {
            let puts = (0..8).map(move |key| put(round, item(key * round * 23, round)));
            puts.chain([remove(round, item(1_400 + round, 0))])
        });
        lake.replay(&changes.collect_vec(), &["--batch-size", "9"]).ok();

        let dates = "effective_from_timestamp effective_to_timestamp active_indicator";
        let dates = if mode == "scd2" { dates } else { "_cdc_rescued" };
        let columns = format!("id price seen later _cdc_position {dates} tags size counts blob");
        let expressions = columns.split(' ').map(|column| match column {
            "tags" | "size" | "counts" => format!("json_format(CAST({column} AS json))"),
            "blob" => "to_base64(blob)".to_owned(),
            _ => format!("\"{column}\""),
        });
        let select = format!("SELECT {} FROM {{db}}.t", expressions.format(", "));
        let shown = lake.lines(&columns, &["--all-versions"]);
        let of_one_key = shown.iter().filter(|line| line.starts_with(&long_key(184))).cloned();
        let one_key = format!("id = '{}'", long_key(184));
        show_to_trino(&lake);
        assert_same_lines(
            lake.sql(&format!("{select} WHERE {one_key}")),
            of_one_key.clone().collect(),
        );
        assert_same_lines(pyiceberg_lines(&lake, &columns, &one_key), of_one_key.collect());
        for is_compacted in [false, true] {
            if is_compacted {
                lake.run(&["maintain", "--retention-secs", "0"]).ok();
                show_to_trino(&lake);
            }
            assert_same_lines(lake.sql(&select), shown.clone());
            assert_same_lines(pyiceberg_lines(&lake, &columns, "true"), shown.clone());
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn others_read_a_local_mirror() {
        others_read_what_show_prints(Backend::Local, "upsert", "'bucket(2, id)', 'day(seen)'");
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn others_read_a_local_history() {
        others_read_what_show_prints(Backend::Local, "scd2", "");
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn others_read_a_mirror_on_s3() {
        others_read_what_show_prints(Backend::NativeS3, "upsert", "");
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn others_read_a_history_on_s3() {
        others_read_what_show_prints(
            Backend::NativeS3,
            "scd2",
            "'active_indicator', 'bucket(2, id)'",
        );
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn every_transform_puts_rows_where_pyiceberg_would() {
        let lake = Lake::new(Backend::Local);
        let columns = [
            ("string", json!("日本語"), &["{}", "bucket(97, {})", "truncate(2, {})"][..]),
            ("int", json!(-11), &["{}", "bucket(97, {})", "truncate(10, {})"]),
            ("bigint", json!(-11), &["{}", "bucket(97, {})", "truncate(10, {})"]),
            ("decimal(20,2)", json!(-1.28), &["{}", "bucket(97, {})", "truncate(10, {})"]),
            ("binary", json!({ "B": "/wAB" }), &["{}", "bucket(97, {})", "truncate(2, {})"]),
            ("double", json!(0.5), &["{}"]),
            ("boolean", json!(false), &["{}"]),
            (
                "date",
                json!("1969-12-31"),
                &["{}", "bucket(97, {})", "year({})", "month({})", "day({})"],
            ),
            (
                "timestamp",
                json!("1969-12-31 23:59:59.5"),
                &["{}", "bucket(97, {})", "year({})", "month({})", "day({})", "hour({})"],
            ),
        ];
        for (number, (kind, value, transforms)) in columns.iter().enumerate() {
            // Avro allows no name that starts with a digit.
            let names = (0..transforms.len()).map(|at| format!("{at}c")).collect_vec();
            let partition_by =
                transforms.iter().zip(&names).map(|(it, name)| it.replace("{}", name));
            let declared = names.iter().map(|name| format!("{name} = '{kind}'")).join("\n");
            lake.configure(&format!(
                "[[target]]\ntable = '{{db}}.t{number}'\npartition_by = {:?}\n[target.columns]\n{declared}",
                partition_by.collect_vec()
            ));
            let item = |id: &str| -> Value {
                names
                    .iter()
                    .map(|name| (&**name, value.clone()))
                    .chain([("id", json!(id))])
                    .collect()
            };
            lake.replay(
                &[put(1, item("a")), put(1, item("b")), put(1, json!({ "id": "null" }))],
                &[],
            )
            .ok();
            // This run reads the partition values back, and writes them for its delete file.
            lake.replay(&[put(2, item("b"))], &[]).ok();
        }
        let script = "\
import pyarrow.parquet as pq
for table in map(catalog.load_table, sorted(catalog.list_tables(name.split('.')[0]))):
    for task in table.scan().plan_files():
        rows = pq.read_table(task.file.file_path.removeprefix('file://'))
        for at, field in enumerate(table.spec().fields):
            source = table.schema().find_field(field.source_id)
            values = rows[source.name]
            if pa.types.is_temporal(values.type):
                values = values.cast(pa.int32() if pa.types.is_date(values.type) else pa.int64())
            for value in values.to_pylist():
                expected = field.transform.transform(source.field_type)(value)
                assert task.file.partition[at] == expected, (field, task.file.partition[at], expected)
    if table.spec().fields:
        print(len(table.spec().fields), sorted(table.scan().to_arrow()['id'].to_pylist()))";
        let expected =
            columns.map(|(.., transforms)| format!("{} ['a', 'b', 'null']", transforms.len()));
        assert_eq!(pyiceberg(&lake, script).lines().collect_vec(), expected);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_table_that_pyiceberg_made_and_evolved_is_carried_on() {
        let lake = pyiceberg_warehouse();
        let script = "\
import pyarrow.parquet as pq
from pyiceberg.types import LongType, StringType
catalog.create_namespace(name.split('.')[0])
size = pa.struct([('Old', pa.int32()), ('w', pa.int32())])
schema = pa.schema([pa.field('ID', pa.string(), False), ('shard', pa.int32()), ('label', pa.string()),
    ('reused', pa.string()), ('At', pa.timestamp('us', 'UTC')), ('size', size)])
rows = lambda *ids: pa.Table.from_pylist([{'ID': id, 'shard': 7, 'label': 'theirs', 'reused': 'dropped',
    'At': datetime(2020, 1, 2, 3, tzinfo=UTC), 'size': {'Old': 1, 'w': 2}} for id in ids], schema)
table = catalog.create_table(name, schema, f'file://{warehouse}/theirs', properties={'write.parquet.compression-codec': 'gzip'})
pq.write_table(rows('no ids'), f'{warehouse}/added.parquet')
table.add_files([f'file://{warehouse}/added.parquet'])
table.update_spec().add_identity('shard').commit()
table.append(rows('changed', 'kept', 'removed'))
table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, 'audit').commit()
table.update_schema().rename_column('label', 'note').rename_column('size.Old', 'h').delete_column('reused').update_column('shard', LongType()).commit()
table.update_schema().add_column('reused', StringType()).commit()";
        pyiceberg(&lake, script);
        let new = json!({ "id": "changed", "shard": 7, "note": "ours", "at": "2024-01-01T02:00:00+02:00", "size": { "h": 3 } });
        lake.replay(&[put(1, new), remove(2, json!({ "id": "removed" }))], &[]).ok();
        let columns = "id shard note reused at size";
        let expected = [
            r#"changed|7|ours|NULL|2024-01-01 00:00:00.000000|{"h":3,"w":null}"#,
            r#"kept|7|theirs|NULL|2020-01-02 03:00:00.000000|{"h":1,"w":2}"#,
            // Iceberg's name mapping hands a name that is used again to its new column.
            r#"no ids|7|theirs|dropped|2020-01-02 03:00:00.000000|{"h":1,"w":2}"#,
        ];
        assert_eq!(lake.lines(columns, &[]), expected);
        assert_same_lines(
            pyiceberg_lines(&lake, columns, "true"),
            expected.map(str::to_owned).into(),
        );

        lake.run(&["maintain", "--retention-secs", "0"]).ok();
        assert_eq!(lake.lines(columns, &[]), expected);
        let tagged = "table = catalog.load_table(name)\n\
            print(table.scan(snapshot_id=table.snapshot_by_name('audit').snapshot_id).to_arrow().num_rows)";
        assert_eq!(pyiceberg(&lake, tagged).trim(), "4");
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn tables_that_cannot_be_written_safely_are_refused_by_name() {
        let lake = pyiceberg_warehouse();
        let script = "\
catalog.create_namespace(name.split('.')[0])
def create(suffix, field, **properties):
    schema = pa.schema([('id', pa.string()), field])
    catalog.create_table(name + suffix, schema, f'file://{warehouse}/{suffix}', properties=properties)
create('_v1', ('note', pa.string()), **{'format-version': '1'})
create('_time', ('note', pa.time64('us')))
create('_required', pa.field('note', pa.string(), False))";
        pyiceberg(&lake, script);
        for (table, cause) in [
            ("t_v1", "is an Iceberg v1 table"),
            ("t_time", "column note has the type time"),
            ("t_required", "column note cannot be written: it is required"),
        ] {
            let run =
                lake.replay(&[put(1, json!({ "id": "a" }))], &["--table", &lake.table(table)]);
            run.exits(2).says(cause);
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn pyiceberg_reads_a_warehouse_whose_path_is_no_plain_uri() {
        let lake = Lake::new(Backend::Local);
        for folder in ["two words, 100% é %20", "a#b"] {
            let (old, new) =
                (json!({ "id": "a", "note": "old" }), json!({ "id": "a", "note": "new" }));
            let records =
                [insert(1, old.clone()), insert(1, json!({ "id": "b" })), modify(2, old, new)];
            lake.replay(&records, &["--warehouse", folder, "--batch-size", "2"]).ok();
            let script = "print(catalog.load_table(name).scan().to_arrow().sort_by('id')['note'].to_pylist())";
            assert_eq!(python(&lake, &lake.path(folder), script).trim(), "['new', None]");
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_commit_keeps_glues_entry_true_and_survives_a_lost_reply() {
        let lake = Lake::new(Backend::NativeS3);
        let glue =
            |action: &str, request| stack::aws("glue", &format!("AWSGlue.{action}"), &request);
        let entry =
            || glue("GetTable", json!({ "DatabaseName": lake.id, "Name": "t" }))["Table"].take();
        lake.replay(&[put(1, json!({ "id": "a" }))], &[]).ok();
        let mut old = entry();
        old["Parameters"]["team"] = json!("billing");
        old["StorageDescriptor"]["Columns"][0]["Comment"] = json!("Theirs");
        let input = json!({
            "Name": "t", "Description": "Kept", "TableType": old["TableType"],
            "Parameters": old["Parameters"], "StorageDescriptor": old["StorageDescriptor"],
        });
        glue("UpdateTable", json!({ "DatabaseName": lake.id, "TableInput": input }));

        lake.fault(json!({ "action": "glue:UpdateTable", "effect": "lose_reply", "skip": 1 }));
        let report =
            lake.replay(&[put(2, json!({ "id": "b", "tags": { "SS": ["x"] } }))], &[]).ok().table();
        assert_eq!((&report["rows_written"], &report["conflicts"]), (&json!(1), &json!(0)));
        assert!(lake.observed("faults").to_string().contains(r#""fired":1"#));
        assert_eq!(lake.lines("id tags", &[]), ["a|NULL", r#"b|["x"]"#]);

        let new = entry();
        assert_eq!(
            (&new["Description"], &new["Parameters"]["team"]),
            (&json!("Kept"), &json!("billing"))
        );
        let columns = &new["StorageDescriptor"]["Columns"];
        assert_eq!(columns[0]["Comment"], "Theirs");
        let parameters = json!({ "iceberg.field.id": "4", "iceberg.field.optional": "true", "iceberg.field.current": "true" });
        assert_eq!(
            columns[3],
            json!({ "Name": "tags", "Type": "array<string>", "Parameters": parameters })
        );
    }

    /// `first` creates the table. Each engine writes over, and compacts, the other's files.
    fn engines_share_a_table(mode: &str, [first, second]: [&str; 2], partition_by: &str) {
        let (lake, history) = (Lake::new(Backend::NativeS3), History::random(0..300));
        lake.configure(&format!("[[target]]\nmode = '{mode}'\npartition_by = [{partition_by}]"));
        let batches = history.delivered(1, 12, true);
        let replay =
            |batch: usize, engine| drop(lake.replay(&batches[batch], &["--engine", engine]).ok());
        let maintain = |engine| {
            drop(lake.run(&["maintain", "--engine", engine, "--table", &lake.table("t")]).ok())
        };
        replay(0, first);
        replay(1, second);
        replay(2, first);
        maintain("athena");
        replay(3, "native");
        replay(4, "athena");
        maintain("native");
        std::thread::scope(|threads| {
            threads.spawn(|| (5..7).for_each(|batch| replay(batch, "athena")));
            for batch in 7..12 {
                // A native commit takes a fraction of a MERGE, which must find it in its way.
                std::thread::sleep(std::time::Duration::from_millis(500));
                replay(batch, "native");
            }
        });
        history.assert_held_by(&lake, mode, &["--engine", "native"]);
        history.assert_held_by(&lake, mode, &["--engine", "athena"]);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_engines_share_a_mirror_in_turns_and_at_once() {
        engines_share_a_table("upsert", ["athena", "native"], "'bucket(2, id)'");
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_engines_share_a_history_in_turns_and_at_once() {
        engines_share_a_table("scd2", ["native", "athena"], "'active_indicator'");
    }
}
