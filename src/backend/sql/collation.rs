//! Which IDs a key column tells apart.
//!
//! Of the IDs that a collation takes for one another, only one spelling is allowed: the plainest. So the answer for an
//! ID does not depend on which other IDs happen to be in use.

use std::ops::RangeInclusive;

use super::{catalog::Column, connection::Reply, dialect::Dialect};

/// Of two characters that a collation takes for one, the earlier in this list is allowed.
const ASCII: &str = "0123456789abcdefghijklmnopqrstuvwxyz -_./:@!\"#$%&'()*+,;<=>?[\\]^`{|}~ABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// These have no case or accents, and no collation spells one of them as several others.
const IDEOGRAPHS: RangeInclusive<char> = '\u{4e00}'..='\u{9fff}';

pub struct Collation {
    ignores_final_spaces: bool,
    /// The ASCII characters that are allowed. `None` if the column compares bytes, so that all characters are.
    alphabet: Option<String>,
}

impl Collation {
    /// Has the database sort samples into groups that it takes for equal, and name the first sample of each group.
    pub fn query(dialect: Dialect, table: &str, key: &Column) -> String {
        // The empty first branch gives the union the type and collation of the column.
        let mut branches =
            vec![format!("SELECT 0 AS place, {} AS sample FROM {table} WHERE FALSE", dialect.name(&key.name))];
        let samples = ["xx".to_owned(), "xx ".to_owned()].into_iter().chain(ASCII.chars().map(|it| format!("x{it}x")));
        branches
            .extend(samples.enumerate().map(|(place, sample)| format!("SELECT {place}, {}", dialect.text(&sample))));
        format!("SELECT 'first', MIN(place) FROM ({}) samples GROUP BY sample", branches.join(" UNION ALL "))
    }

    pub fn read(key: &Column, reply: &Reply) -> Self {
        let is_distinct = |place| reply.all("first").any(|first| first.number(1) == Some(place));
        let distinct = ASCII.chars().zip(2..).filter(|(_, place)| is_distinct(*place));
        let alphabet = distinct.map(|(character, _)| character).collect();
        Self { ignores_final_spaces: !is_distinct(1), alphabet: Some(alphabet).filter(|_| !key.compares_bytes) }
    }

    /// Why `key`, which was made from `id`, could be taken for the key of another ID.
    pub fn objection(&self, key: &str, id: &str) -> Option<String> {
        if self.ignores_final_spaces && key.ends_with(' ') && id.ends_with(' ') {
            return Some("the key column ignores a trailing space".into());
        }
        let alphabet = self.alphabet.as_ref()?;
        let unsure = id.chars().find(|it| !alphabet.contains(*it) && !IDEOGRAPHS.contains(it))?;
        Some(format!("the key column ignores differences such as case or accents, so an ID cannot contain {unsure:?}"))
    }
}
