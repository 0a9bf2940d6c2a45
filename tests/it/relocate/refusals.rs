//! What `relocate` cannot mend, and links.

use super::*;

#[test]
fn only_a_local_warehouse_is_taken() {
    let lake = Lake::new(Backend::Local);
    lake.run(&["relocate"]).exits(2).says("has no catalog.db");
    lake.run(&["relocate", "--warehouse", "s3://bucket/w"]).exits(2).says("only a local");
    assert!(files(lake.folder.path()).is_empty());
}

#[test]
fn a_table_with_a_missing_or_damaged_file_is_left_as_it_is_and_the_others_are_mended() {
    let lake = lake_at("warehouse");
    let before = content(&lake, "warehouse");
    let history = format!("{}.db/h", lake.id);
    for (at, ending) in ["-list.avro", "-deletes.parquet", ".metadata.json"].iter().enumerate() {
        let place = format!("copy{at}");
        copy(&lake, "warehouse", &place);
        let folder = PathBuf::from(lake.path(&place)).join(&history);
        let (name, bytes) = files(&folder)
            .into_iter()
            .rfind(|it| it.0.to_str().unwrap().ends_with(ending))
            .unwrap();
        fs::remove_file(folder.join(&name)).unwrap();
        for _ in ["missing", "cut short"] {
            let run = lake.run(&["relocate", "--json", "--warehouse", &place]).exits(1);
            let table = run.table();
            assert_eq!(table["state"], "not_mended");
            let error = table["error"].as_str().unwrap();
            assert!(error.contains(name.to_str().unwrap()), "{error}");
            assert!(!states(&run.json())[1..].contains(&"not_mended"));
            fs::write(folder.join(&name), &bytes[..bytes.len() - 30]).unwrap();
        }
        fs::write(folder.join(&name), bytes).unwrap();
        assert_eq!(
            states(&relocate(&lake, &place)),
            ["mended", "in_place", "in_place", "in_place"]
        );
        assert_eq!(content(&lake, &place), before);
    }
}

#[cfg(unix)]
mod links {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_warehouse_is_recorded_by_its_own_path_and_not_by_a_link_to_it() {
        let lake = lake_at("warehouse");
        let before = content(&lake, "warehouse");
        rename(&lake, "warehouse", "moved");
        symlink("moved", lake.warehouse()).unwrap();
        assert_eq!(states(&relocate(&lake, "moved")), ["in_place"; 4]);
        rename(&lake, "warehouse", "link");
        assert_eq!(states(&relocate(&lake, "link")), ["mended"; 4]);
        fs::remove_file(lake.path("link")).unwrap();
        assert_eq!(content(&lake, "moved"), before);
    }

    #[test]
    fn a_copy_that_shares_files_with_its_original_through_links_is_refused() {
        let lake = lake_at("warehouse");
        let original = files(lake.warehouse());
        let history = format!("{}.db/h", lake.id);
        let links = [
            ("catalog.db".to_owned(), "catalog.db".to_owned()),
            (history.clone(), history.clone()),
            (format!("{history}/data"), format!("{history}/data")),
            (format!("{history}/data/unused"), format!("{history}/data")),
        ];
        for (at, (link, target)) in links.iter().enumerate() {
            let place = format!("copy{at}");
            copy(&lake, "warehouse", &place);
            let link = lake.path(&format!("{place}/{link}"));
            let _ = fs::remove_file(&link).or_else(|_| fs::remove_dir_all(&link));
            symlink(lake.path(&format!("warehouse/{target}")), link).unwrap();
            lake.run(&["relocate", "--warehouse", &place]).exits(1).says("symbolic link");
        }
        fs::remove_file(lake.path("copy0/catalog.db")).unwrap();
        fs::hard_link(lake.path("warehouse/catalog.db"), lake.path("copy0/catalog.db")).unwrap();
        lake.run(&["relocate", "--warehouse", "copy0"]).exits(1).says("hard link");
        assert!(files(lake.warehouse()) == original);
    }
}
