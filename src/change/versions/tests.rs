//! The history rule under every order of arrival.

use itertools::Itertools;

use super::*;

/// `-` is a removal, a capital a put that proves a change, a small letter one that proves nothing.
fn events(changes: &str) -> Vec<Event<'static, char>> {
    let step = |image: char| match image {
        '-' => Step::Remove(Some(Closure::Delete)),
        _ => Step::Put { opens: image.is_uppercase().then_some(true) },
    };
    let positions = ["1", "2", "3", "4", "5", "6"];
    positions
        .into_iter()
        .zip(changes.chars())
        .map(|(position, image)| Event {
            position,
            step: step(image),
            origin: Origin::default(),
            image: image.to_ascii_lowercase(),
        })
        .collect()
}

fn spans(versions: &[Version<'_, char>]) -> String {
    let span = |version: &Version<'_, char>| {
        let image = if version.is_marker() { '-' } else { version.image };
        format!("{image}{}..{}", version.start, version.end.unwrap_or(""))
    };
    versions.iter().map(span).join(" ")
}

#[test]
fn every_order_of_arrival_gives_the_same_versions() {
    for (changes, expected) in [
        ("AB-A", "a1..2 b2..3 a4.."),
        ("A-A-", "a1..2 a3..4"),
        ("-Aa", "-1..1 a2.."),
        ("abaaba", "a1..2 b2..3 a3..5 b5..6 a6.."),
        ("aa-aa", "a1..3 a4.."),
    ] {
        let events = events(changes);
        for order in events.iter().permutations(events.len()) {
            let twice = order.iter().chain(&order);
            let versions =
                twice.fold(Vec::new(), |stored, event| derive(&stored, [**event], |a, b| a == b));
            assert_eq!(spans(&versions), expected, "{changes} in the order {order:?}");
        }
    }
}

#[test]
fn a_stored_change_is_kept_when_another_has_its_position() {
    let stored = derive(&[], events("A-"), |a, b| a == b);
    assert_eq!(derive(&stored, events("BC"), |a, b| a == b), stored);
}

#[test]
fn only_the_newest_repeats_are_remembered() {
    let positions: Vec<_> = (0..300).map(|at| format!("{at:03}")).collect();
    let puts = positions.iter().map(|position| Event {
        position,
        step: Step::Put { opens: None },
        origin: Origin::default(),
        image: 'a',
    });
    let versions = derive(&[], puts, |a, b| a == b);
    assert_eq!(versions[0].repeats, positions[300 - MAX_REPEATS..]);
}

/// The change in each second from 1 on. `+a` inserts `a`, `=a` is a copy that is valid from second
/// 0, `A` and `a` are as in [`events`], and `-` removes.
fn dated_changes(changes: &str) -> Vec<(Position, Step, Origin, char)> {
    let change = |(second, text): (i64, &str)| {
        let (time, image) = (Time::EPOCH.plus_micros(second * 1_000_000), text.chars().last()?);
        let put = |opens, operation, valid_from| {
            (Step::Put { opens }, Origin { operation: Some(operation), valid_from })
        };
        let (step, origin) = match text.chars().next()? {
            '-' => (Step::Remove(Some(Closure::Delete)), Origin::default()),
            '+' => put(Some(true), Operation::Insert, None),
            '=' => put(None, Operation::Backfill, Some(Time::EPOCH)),
            _ => put(image.is_uppercase().then_some(true), Operation::Update, None),
        };
        let position = match origin.valid_from {
            Some(_) => Position::copied(time, time),
            None => Position::sequenced(time, "1")?,
        };
        Some((position, step, origin, image.to_ascii_lowercase()))
    };
    (1..).zip(changes.split(' ')).map(|it| change(it).unwrap()).collect()
}

/// Each version's operation, the seconds that it is valid in, and that of its last change.
fn dated_spans(versions: &[Version<'_, char>]) -> String {
    let second = |time: Option<Time>| time.map(|it| (it.micros() / 1_000_000).to_string());
    let span = |version: &Version<'_, char>| {
        let times =
            [version.valid_from(), version.end.and_then(Position::time_of), version.changed_at()];
        let [from, to, changed] = times.map(|time| second(time).unwrap_or_default());
        let operation = version.origin.operation.map_or("marker", Operation::as_str);
        format!("{operation} {from}..{to} @{changed}")
    };
    versions.iter().map(span).join(", ")
}

#[test]
fn every_order_of_copies_and_changes_gives_the_same_dates_and_operations() {
    for (changes, expected) in [
        ("=a B", "backfill 0..2 @1, update 2.. @2"),
        ("=a a =a", "backfill 0.. @3"),
        ("=a =b =a", "backfill 0..2 @1, backfill 2..3 @2, backfill 3.. @3"),
        ("=a b a =a", "backfill 0..2 @1, update 2..3 @2, update 3.. @4"),
        ("+a =a B", "insert 1..3 @2, update 3.. @3"),
        ("a =b", "update 1..2 @1, backfill 2.. @2"),
        ("- =a", "marker 1..1 @, backfill 2.. @2"),
        ("=a - +a =a - =a", "backfill 0..2 @1, insert 3..5 @4, backfill 6.. @6"),
    ] {
        let dated = dated_changes(changes);
        let events = dated.iter().map(|(position, step, origin, image)| Event {
            position: position.as_str(),
            step: *step,
            origin: *origin,
            image: *image,
        });
        for order in events.permutations(dated.len()) {
            for size in [1, 2] {
                let twice = order.chunks(size).chain(order.chunks(size).rev());
                let versions = twice.fold(Vec::new(), |stored, batch| {
                    let versions = derive(&stored, batch.iter().copied(), |a, b| a == b);
                    for (earlier, later) in versions.iter().tuple_windows() {
                        let end = earlier.end.and_then(Position::time_of).unwrap();
                        assert!(Some(end) <= later.valid_from(), "{changes}: {versions:?}");
                    }
                    versions
                });
                assert_eq!(dated_spans(&versions), expected, "{changes} in the order {order:?}");
            }
        }
    }
}
