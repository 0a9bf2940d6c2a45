//! The queries of the guides, run as they are printed.

mod stack {
    use itertools::Itertools;

    use crate::support::{Backend, Lake, project_path};

    const CUSTOMERS: &str = "\
op,n,at,id,city
I,1,2024-03-01 09:00:00,1,Oslo
I,2,2024-03-01 09:00:00,2,Lima
U,3,2024-03-02 12:00:00,1,Bergn
U,4,2024-03-02 12:00:00,1,Bergen
D,5,2024-03-03 00:00:00,2,
I,6,2024-03-04 08:00:00.25,3,Pune
U,7,2024-03-04 08:00:00.75,3,Goa
D,8,2024-03-05 00:00:00,4,
";

    const ORDERS: &str = "\
order_id,customer_id,ordered_at
10,1,2024-03-02 11:59:59.999999
11,1,2024-03-02 12:00:00
12,2,2024-03-02 23:00:00
13,2,2024-03-03 00:00:00
";

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn every_recipe_finds_the_rows_that_its_heading_promises() {
        let lake = Lake::new(Backend::NativeS3);
        for (table, rows, options) in [
            (
                "customers",
                CUSTOMERS,
                "--mode scd2 --key id --time-column at --op-column op --sequence-column n",
            ),
            ("orders", ORDERS, "--key order_id --time-column ordered_at"),
        ] {
            let (file, table) = (lake.write("log.csv", rows), lake.table(table));
            lake.run(
                &["replay", &file, "--table", &table]
                    .into_iter()
                    .chain(options.split(' '))
                    .collect_vec(),
            )
            .ok();
        }

        let page = std::fs::read_to_string(project_path("docs/guides/query-history.md")).unwrap();
        let queries = page.split("```sql").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let results = queries.map(|query| lake.sql(&query.replace("shop.", "{db}."))).collect_vec();

        let [oslo, bergen, lima, pune, goa] = [
            "1|Oslo|2024-03-01 09:00:00.000000",
            "1|Bergen|2024-03-02 12:00:00.000000",
            "2|Lima|2024-03-01 09:00:00.000000",
            "3|Pune|2024-03-04 08:00:00.250000",
            "3|Goa|2024-03-04 08:00:00.750000",
        ];
        assert_eq!(
            results,
            [
                vec!["1|Bergen", "3|Goa"],
                vec!["1|Bergen", "2|Lima"],
                vec!["10|Oslo", "11|Bergen", "12|Lima", "13|NULL"],
                vec![oslo, bergen, lima, pune, goa],
                vec![oslo, bergen, lima, goa],
            ]
        );
    }

    const PEOPLE: &str = r#"
{"id":{"N":"1"},"address":{"M":{"city":{"S":"Oslo"},"zip":{"N":"150"}}},"phones":{"L":[{"S":"555-0101"},{"S":"555-0102"}]},"tags":{"SS":["new","vip"]}}
{"id":{"N":"2"},"address":{"M":{"city":{"S":"Lima"},"zip":{"S":"N1"},"floor":{"N":"3"}}}}
"#;

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn every_query_of_nested_values_finds_its_rows() {
        let lake = Lake::new(Backend::NativeS3);
        let page = std::fs::read_to_string(project_path("docs/guides/nested-values.md")).unwrap();
        let page = page.replace("shop.", "{db}.");
        let typed = page.split_once("```toml").unwrap().1.split_once("```").unwrap().0;
        lake.configure(&format!("[[target]]\ntable = \"{}\"\n{typed}", lake.table("people")));
        lake.run(&["backfill", &lake.write("people.json", PEOPLE), "--key", "id"]).ok();

        let queries = page.split("```sql").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let results =
            queries.map(|query| lake.sql(query).into_iter().sorted().collect_vec()).collect_vec();
        assert_eq!(
            results,
            [
                vec!["Lima|NULL", "Oslo|150"],
                vec!["1|555-0101", "1|555-0102"],
                vec!["1"],
                vec!["Lima|NULL", "Oslo|555-0101"],
                vec!["2"],
                vec!["Lima|N1"],
            ]
        );
    }
}
