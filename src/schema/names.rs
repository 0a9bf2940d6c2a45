//! From attribute names to column names. The mapping needs no stored state, so it must never change.

use super::table::PREFIX;
use crate::change::short_hash;
use crate::config::Naming;

/// Athena's limit.
const MAX_LENGTH: usize = 255;
const HASH_BYTES: usize = 4;
/// The names of Iceberg's metadata columns. Spark refuses a table that has one of its own.
pub const ICEBERG_NAMES: [&str; 10] = [
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_change_type",
    "_change_ordinal",
    "_commit_snapshot_id",
    "_row_id",
    "_last_updated_sequence_number",
];

/// Lower case, with `_` for anything but `a-z0-9_`. Where that would lose too much, or meet one of
/// our columns or the `reserved` ones, a hash of the attribute's name is added.
pub fn column_name(attribute: &str, reserved: &[String]) -> String {
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' }
    };
    let mut name: String = attribute.chars().map(plain).collect();
    let looks_like_ours = name.starts_with(PREFIX);
    if attribute.is_ascii()
        && (1..=MAX_LENGTH).contains(&name.len())
        && !looks_like_ours
        && !reserved.contains(&name)
    {
        return name;
    }
    let hash = short_hash(attribute.as_bytes(), HASH_BYTES);
    if looks_like_ours {
        name.insert(0, 'x');
    }
    name.truncate(MAX_LENGTH - 1 - hash.len());
    format!("{name}_{hash}")
}

/// The name of a new column or struct field under this rule.
pub fn name_by(naming: Naming, attribute: &str, reserved: &[String]) -> String {
    match naming {
        Naming::Lowercase => column_name(attribute, reserved),
        Naming::SnakeCase => column_name(&snake_case(attribute), reserved),
    }
}

/// The field of a struct that holds this member. It may be older than the table's rule.
pub fn field_of<T>(fields: &[(String, T)], member: &str, naming: Naming) -> Option<usize> {
    let find = |name: &str| fields.iter().position(|(field, _)| field == name);
    find(member)
        .or_else(|| find(&name_by(naming, member, &[])))
        .or_else(|| find(&column_name(member, &[])))
        .or_else(|| find(&member.to_ascii_lowercase()))
}

/// The name under `names = "snake_case"`, before [`column_name`] keeps it apart from reserved ones.
/// Other scripts are spelled in Latin letters. Underscores stay, so that `_id` and `id` differ.
pub fn snake_case(attribute: &str) -> String {
    let latin = deunicode::deunicode_with_tofu_cow(attribute, " ");
    let (letters, mut name) = (latin.as_bytes(), String::new());
    for (at, letter) in letters.iter().enumerate() {
        let (before, after) = (letters[..at].last().unwrap_or(&b'_'), &letters[at + 1..]);
        // The `s` of `userIDs` starts no word, and the `t` of `HTTPStatus` does.
        let is_plural =
            after.first() == Some(&b's') && !after.get(1).is_some_and(u8::is_ascii_lowercase);
        let ends_capitals = after.first().is_some_and(u8::is_ascii_lowercase) && !is_plural;
        let starts_word = !before.is_ascii_alphanumeric()
            || (letter.is_ascii_uppercase() && (!before.is_ascii_uppercase() || ends_capitals));
        if letter.is_ascii_alphanumeric() && starts_word && !name.is_empty() && !name.ends_with('_')
        {
            name.push('_');
        }
        if letter.is_ascii_alphanumeric() || *letter == b'_' {
            name.push(letter.to_ascii_lowercase().into());
        }
    }
    if name.is_empty() { column_name(attribute, &[]) } else { name }
}

/// Only the letters and digits, so that an attribute and its column give the same name.
pub fn bare_name(name: &str) -> String {
    snake_case(name).replace('_', "")
}

/// The name that a new column takes in place of one of the [`ICEBERG_NAMES`].
pub fn substitute(iceberg_name: &str) -> String {
    format!("{iceberg_name}_{}", short_hash(iceberg_name.as_bytes(), HASH_BYTES))
}

/// The Iceberg name if this is its [`substitute`], and else the column's own name.
pub fn before_substitution(column: &str) -> &str {
    let name = column.rsplit_once('_').map_or("", |(name, _)| name);
    if ICEBERG_NAMES.contains(&name) && substitute(name) == column { name } else { column }
}

/// Whether `column` is a name with a hash that this attribute's column can have.
pub fn is_hashed_column_name(column: &str, attribute: &str) -> bool {
    let is_hash = |text: &str| {
        text.len() == 2 * HASH_BYTES
            && text.bytes().all(|byte| byte.is_ascii_hexdigit())
            && text.eq_ignore_ascii_case(&short_hash(attribute.as_bytes(), HASH_BYTES))
    };
    let is_substitute = || {
        let column = column.to_ascii_lowercase();
        let name = before_substitution(&column);
        name != column && name == column_name(attribute, &[])
    };
    column.rsplit_once('_').is_some_and(|(_, ending)| is_hash(ending))
        || (column.starts_with('_') && is_substitute())
}

/// Whether a user may give a column this name.
pub fn is_column_name(name: &str) -> bool {
    column_name(name, &[]) == name
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn ascii_names_only_lose_case_and_punctuation() {
        for (attribute, column) in [
            ("orderId", "orderid"),
            ("GSI1-PK", "gsi1_pk"),
            ("a.b", "a_b"),
            ("two words", "two_words"),
            ("q\"`", "q__"),
            ("1st", "1st"),
        ] {
            assert_eq!(column_name(attribute, &[]), column);
        }
    }

    #[test]
    fn snake_case_splits_words_and_spells_other_scripts_in_latin_letters() {
        for (attribute, column) in [
            ("homeGround", "home_ground"),
            ("userID", "user_id"),
            ("userIDs", "user_ids"),
            ("HTTPStatus", "http_status"),
            ("GSI1PK", "gsi1_pk"),
            ("GSI1-PK", "gsi1_pk"),
            ("address2", "address2"),
            ("Price ($)", "price"),
            ("__typename", "__typename"),
            ("address.zipCode", "address_zip_code"),
            ("Größe", "grosse"),
            ("ДатаЗаказа", "data_zakaza"),
            ("住所", "zhu_suo"),
            ("$", "_"),
        ] {
            assert_eq!(snake_case(attribute), column);
            assert_eq!(snake_case(column), column);
        }
    }

    #[test]
    fn other_names_get_a_hash_and_stay_apart_from_ours_and_each_other() {
        let reserved = ["active_indicator".to_owned()];
        let (long, longer) = ("a".repeat(256), "a".repeat(300));
        let attributes = [
            "名前",
            "住所",
            "größe",
            "",
            "_cdc_position",
            "_CDC-rescued",
            "_cdcé",
            "Active_Indicator",
            &long,
            &longer,
        ];
        let columns = attributes.map(|attribute| column_name(attribute, &reserved));
        assert!(columns.iter().all_unique());
        assert!(
            columns.iter().all(|column| is_column_name(column) && !reserved.contains(column)),
            "{columns:?}"
        );
        assert_eq!(columns[3], "_e3b0c442");
    }
}
