//! What the English words in names and keys usually mean.

use crate::schema::snake_case;

/// Kinds of things that tables hold. Knowing one lets a small sample tell it from a value.
const NOUNS: &str = "account activity address album alert answer application appointment article \
    artist asset assignment attachment audit author balance basket bid blog board book booking \
    branch campaign card cart category certificate channel chat claim class client comment company \
    connection contact contract conversation counter coupon course customer delivery department \
    deployment device document driver edge email employee enrollment entry event file flight folder \
    follow follower following friend game group history inventory invitation invite invoice issue \
    item job key league lesson like line link list listing location lock log match member \
    membership merchant message method metric movie node note notification order organization owner \
    page passenger patient payment permission phone photo plan player playlist policy post \
    preference price product project question rating reaction reading record refund repo report \
    request reservation review role room route score seller sensor session setting shipment shop \
    site song status stock store student subscription supplier tag task team tenant thread ticket \
    token topic track transaction trip user username vehicle vendor version video vote wallet \
    warehouse workspace";
const ABBREVIATIONS: [(&str, &str); 15] = [
    ("acc", "account"),
    ("acct", "account"),
    ("addr", "address"),
    ("cus", "customer"),
    ("cust", "customer"),
    ("dept", "department"),
    ("doc", "document"),
    ("emp", "employee"),
    ("msg", "message"),
    ("ord", "order"),
    ("org", "organization"),
    ("prod", "product"),
    ("sess", "session"),
    ("txn", "transaction"),
    ("usr", "user"),
];
/// Sort keys that mark the item which describes its partition key.
const MAIN_ITEM: &str =
    "profile metadata meta detail details info root main summary data self header overview config";
/// What an item passes through. Sort keys often start with one, as in `OPEN#2024-03-01`.
const STATES: &str = "open closed pending active inactive new done paid unpaid shipped delivered \
    cancelled canceled returned completed failed approved rejected queued running processing";
const PEOPLE: &str = "customer user employee member patient person people contact student driver \
    passenger player author client guest recipient owner buyer reporter assignee sender";
const GENERIC_KEYS: &str = "pk sk hk rk key hash range sort hash_key range_key sort_key \
    partition_key primary_key hashkey rangekey sortkey partitionkey";

/// Whether a list of words, separated by spaces, has this one.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// `shippingAddress` has the words `shipping` and `address`.
pub fn words_of(name: &str) -> Vec<String> {
    snake_case(name).split('_').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// In snake_case, without the underscores around names such as `__typename`.
pub fn plain(name: &str) -> String {
    words_of(name).join("_")
}

pub fn last_word(name: &str) -> String {
    words_of(name).pop().unwrap_or_default()
}

/// `CUST` and `Customers` are `customer`. A word that is not known is only put in snake_case.
pub fn noun(label: &str) -> String {
    let spell_out = |word: String| {
        let long = ABBREVIATIONS.iter().find(|(short, _)| *short == word).map(|(_, long)| *long);
        let singular = || NOUNS.split(' ').find(|it| word.ends_with('s') && plural(it) == word);
        long.or_else(singular).map_or(word.clone(), str::to_owned)
    };
    // A capital after a digit starts no word in `S3OBJECT`.
    let label = if is_in_capitals(label) { label.to_lowercase() } else { label.to_owned() };
    words_of(&label).into_iter().map(spell_out).collect::<Vec<_>>().join("_")
}

pub fn is_noun(label: &str) -> bool {
    is_among(&last_word(&noun(label)), NOUNS)
}

/// Never true in a script that has no capitals.
pub fn is_in_capitals(word: &str) -> bool {
    word.contains(char::is_uppercase) && !word.contains(char::is_lowercase)
}

pub fn is_state(word: &str) -> bool {
    is_among(&plain(word), STATES)
}

/// As `customers` and `lastAssignee` do.
pub fn names_people(name: &str) -> bool {
    let word = last_word(name);
    PEOPLE.split(' ').any(|it| it == word || plural(it) == word)
}

pub fn marks_main_item(label: &str) -> bool {
    is_among(&plain(label), MAIN_ITEM)
}

/// Whether a key attribute's name says nothing of its values, as in a single-table design.
pub fn is_generic_key(attribute: &str) -> bool {
    is_among(&plain(attribute), GENERIC_KEYS)
}

/// Whether `short` is the name, or a few of its letters in order, as `shp` is of `shipment`.
pub fn abbreviates(short: &str, name: &str) -> bool {
    let (short, name) = (plain(short).replace('_', ""), plain(name).replace('_', ""));
    let mut letters = name.chars();
    let is_part = short.len() <= 4
        && short.chars().next() == name.chars().next()
        && short.chars().all(|wanted| letters.any(|letter| letter == wanted));
    !short.is_empty() && (short == name || is_part)
}

pub fn plural(noun: &str) -> String {
    let ends = |endings: &str| endings.split(' ').any(|ending| noun.ends_with(ending));
    match noun.strip_suffix('y') {
        Some(stem) if !ends("ay ey oy uy") => format!("{stem}ies"),
        _ if ends("ss us x ch sh") => format!("{noun}es"),
        _ if ends("s data info ed following stock")
            || noun.rsplit('_').next().is_some_and(|word| word.len() == 1)
            || !noun.ends_with(char::is_alphabetic) =>
        {
            noun.to_owned()
        }
        _ => format!("{noun}s"),
    }
}

/// Whether an attribute's name says that it describes an item, and not what kind of item it is.
pub fn describes_an_item(attribute: &str) -> bool {
    const WORDS: &str = "id name username user owner author by tenant status state stage country \
        region city currency language locale category genre brand department role tier plan level \
        color colour size gender channel source method priority title tag";
    is_among(&last_word(attribute), WORDS) || names_people(attribute)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_become_the_names_of_tables() {
        let labels = ["CUST", "OrderItem", "Categories", "ADDRESS", "key", "$task", "v2", "News"];
        assert_eq!(
            labels.map(|label| plural(&noun(label))),
            ["customers", "order_items", "categories", "addresses", "keys", "tasks", "v2", "news"]
        );
    }
}
