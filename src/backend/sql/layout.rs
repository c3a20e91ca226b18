//! Whether a table can hold locks as the spec asks, and in which columns.

use super::{
    catalog::{Catalog, Column, Kind, Namesake, Relation},
    dialect::Dialect,
    quota::Quota,
};
use crate::{
    api::{
        Guarantee,
        condition::Fault,
        stores::{SqlBackend, SqlColumns, SqlRecipe},
    },
    backend::{Inspection, Occupant},
};

/// What fits into an index entry in both families, with room to spare.
pub const MAX_KEY_BYTES: usize = 2048;

const OWNER_LENGTH: usize = 36;

/// The table as the spec describes it.
#[derive(Debug)]
pub struct Wanted {
    pub schema: Option<String>,
    pub table: String,
    pub recipe: SqlRecipe,
    columns: SqlColumns,
    zone: Option<String>,
}

/// The table as it is.
pub struct Layout {
    pub dialect: Dialect,
    pub recipe: SqlRecipe,
    /// For messages: the table and its server.
    pub title: String,
    pub relation: Relation,
    pub key: Column,
    pub owner: Option<Column>,
    pub expiry: Option<Column>,
    pub version: Option<Column>,
    /// The zone of the expiry column, where it has none of its own and is not in UTC.
    pub zone: Option<String>,
    /// Our table for the owner and expiry that the lock table has no column for, quoted.
    pub owners: Option<String>,
    /// Our table of token counters, quoted, unless it is missing and the role may not create it.
    pub tokens: Option<String>,
    /// For `Pessimistic`, the limits on the connections that it keeps.
    pub quota: Quota,
    /// Why a later login may fail.
    pub login_warning: Option<&'static str>,
    /// Set if the table's name may lead other roles to another table. Holders then finish, and no new one starts.
    ambiguity: Option<Fault>,
    /// Why a crash of the server can lose a held row.
    frailty: Option<&'static str>,
}

impl Wanted {
    pub fn new(spec: &SqlBackend, dialect: Dialect) -> Result<Self, Fault> {
        let (schema, table) = match spec.table.split_once('.') {
            Some((schema, table)) => (Some(schema.into()), table.into()),
            None => (None, spec.table.clone()),
        };
        let columns = spec.columns.clone().unwrap_or_default();
        let wanted = Self { schema, table, recipe: spec.recipe, columns, zone: spec.time_zone.clone() };

        // PostgreSQL would silently cut a longer name short.
        let longest = if dialect == Dialect::Postgres { 63 } else { 64 };
        let columns = wanted.column_names();
        for name in wanted.schema.as_deref().into_iter().chain([&*wanted.table]).chain(columns) {
            if name.is_empty() || name.len() > longest || name.trim() != name || name.contains(char::is_control) {
                return Err(Fault::invalid(format!(
                    "{name:?} cannot name a schema, table or column: use 1 to {longest} bytes, with no control character and no space at either end"
                )));
            }
        }
        if (1..columns.len()).any(|at| columns[..at].iter().any(|name| name.eq_ignore_ascii_case(columns[at]))) {
            return Err(Fault::invalid("columns must give the key, owner, expiry and version four different names"));
        }
        Ok(wanted)
    }

    /// The key, owner, expiry and version.
    pub fn column_names(&self) -> [&str; 4] {
        let SqlColumns { key, owner, expiry, version } = &self.columns;
        [(key, "lock_key"), (owner, "client_id"), (expiry, "expire_time"), (version, "version")]
            .map(|(name, default)| name.as_deref().unwrap_or(default))
    }

    pub fn title(&self, server: &str) -> String {
        format!("the table {:?} at {server}", self.table)
    }

    pub fn ambiguity(&self, title: &str, Namesake { our_schema, other_table }: &Namesake) -> Fault {
        let ours = match our_schema.as_str() {
            "" => "in no schema".into(),
            schema => format!("{schema}.{}", self.table),
        };
        Fault::refused(format!(
            "{title} is {ours} to this role, but may be {other_table} to another, and locks in two tables do not exclude each other; create the lock again with table set to the schema.table that all should use"
        ))
    }
}

impl Layout {
    /// Leaves our own two tables, the quota and the login's warning for the caller to find.
    pub fn judge(
        wanted: &Wanted,
        dialect: Dialect,
        title: String,
        catalog: &Catalog,
        relation: Relation,
    ) -> Result<Self, Fault> {
        let refuse = |why: String| Fault::refused(format!("{title} {why}"));
        if relation.columns.is_empty() {
            return Err(Fault::denied(format!(
                "the role has no right on {title}; grant SELECT, INSERT, UPDATE, DELETE"
            )));
        }
        if !relation.is_transactional {
            return Err(refuse("has no transactions or row locks; use a plain table, in MySQL with InnoDB".into()));
        }
        let [key, owner, expiry, version] = wanted.column_names();
        let absent = |field, name| refuse(format!("has no column {name:?}; set columns.{field} to the right name"));

        let key = relation.column(key).ok_or_else(|| absent("key", key))?.clone();
        if !matches!(key.kind, Kind::Text | Kind::PaddedText | Kind::Bytes | Kind::Integer) {
            return Err(refuse("has a key column that is neither text nor an integer; use another table".into()));
        }
        if !key.is_unique {
            return Err(refuse(
                "has no primary key or unique index on its key column alone, so it cannot keep two holders apart; add one"
                    .into(),
            ));
        }

        // A column that the recipe has no use for, and that the spec does not name, may be of any type.
        let find = |field, name, is_named: bool, is_used: bool, fits: fn(&Column) -> bool, needs: &str| match relation
            .column(name)
        {
            Some(column) if fits(column) => Ok(Some(column.clone())),
            Some(_) if is_named || is_used => {
                Err(refuse(format!("cannot hold the {field} in {name:?}; that column must be {needs}")))
            }
            None if is_named => Err(absent(field, name)),
            _ => Ok(None),
        };
        let (named, recipe) = (&wanted.columns, wanted.recipe);
        let (is_leased, is_optimistic) = (recipe != SqlRecipe::Pessimistic, recipe == SqlRecipe::Optimistic);
        let owner = find(
            "owner",
            owner,
            named.owner.is_some() || is_optimistic,
            is_leased,
            |column| match column.kind {
                Kind::Text | Kind::PaddedText | Kind::Bytes => column.width.is_none_or(|width| width >= OWNER_LENGTH),
                kind => kind == Kind::Uuid,
            },
            "a uuid, or text of at least 36 characters",
        )?;
        let is_time = |column: &Column| matches!(column.kind, Kind::Instant | Kind::WallClock);
        let expiry = find("expiry", expiry, named.expiry.is_some(), is_leased, is_time, "a timestamp or DATETIME")?;
        let is_integer = |column: &Column| column.kind == Kind::Integer;
        let version =
            find("version", version, named.version.is_some() || is_optimistic, false, is_integer, "an integer")?;

        // Read in the wrong zone, every row would be hours off, and live ones taken over.
        let is_zoneless = expiry.as_ref().is_some_and(|column| column.kind == Kind::WallClock);
        if is_zoneless && wanted.zone.is_none() && !catalog.is_in_utc {
            return Err(refuse(
                "keeps its expiry with no zone, and the server does not show that it is UTC; set spec.backend.sql.timeZone to the zone that your applications write, such as UTC or Europe/Berlin"
                    .into(),
            ));
        }
        let zone = wanted.zone.clone().filter(|zone| is_zoneless && !zone.eq_ignore_ascii_case("UTC"));

        let frailty = match (relation.is_logged, catalog.flushes_commits, dialect) {
            (false, ..) => Some("the table is UNLOGGED, so a crash empties it; set it LOGGED"),
            (_, false, Dialect::Postgres) => Some("fsync is off, so a crash can lose a held row; turn it on"),
            (_, false, Dialect::MySql) => Some("a crash can lose a held row; set innodb_flush_log_at_trx_commit to 1"),
            _ => None,
        };
        let ambiguity = catalog.namesake.as_ref().map(|namesake| wanted.ambiguity(&title, namesake));
        Ok(Self {
            dialect,
            recipe,
            title,
            relation,
            key,
            owner,
            expiry,
            version,
            zone,
            owners: None,
            tokens: None,
            quota: Quota::unlimited(dialect),
            login_warning: None,
            ambiguity,
            frailty,
        })
    }

    pub fn table(&self) -> String {
        self.beside(&self.relation.name)
    }

    /// The quoted name of a table in the lock table's schema.
    pub fn beside(&self, name: &str) -> String {
        self.dialect.qualified(Some(&self.relation.schema), name)
    }

    pub fn owners_name(&self) -> String {
        companion(&self.relation.name, "owners")
    }

    pub fn tokens_name(&self) -> String {
        companion(&self.relation.name, "tokens")
    }

    pub fn lacks_lease_columns(&self) -> bool {
        self.owner.is_none() || self.expiry.is_none()
    }

    pub fn check_key(&self, key: &str) -> Result<(), Fault> {
        let Column { kind, width, .. } = self.key;
        let (length, unit) =
            if kind == Kind::Bytes { (key.len(), "bytes") } else { (key.chars().count(), "characters") };
        let why = match width {
            _ if key.len() > MAX_KEY_BYTES => format!("it is longer than {MAX_KEY_BYTES} bytes"),
            _ if key.contains('\0') => "it has a NUL character".into(),
            _ if kind == Kind::PaddedText && key.ends_with(' ') => "a CHAR column drops its final space".into(),
            _ if kind == Kind::Integer && !key.parse::<i64>().is_ok_and(|number| number.to_string() == key) => {
                "the key column holds plain integers".into()
            }
            Some(width) if length > width => format!("it has {length} {unit}, and the key column takes {width}"),
            _ => return Ok(()),
        };
        Err(Fault::refused(format!("{} cannot hold this key: {why}; use another spec.key or table", self.title)))
    }

    pub fn check_unambiguous(&self) -> Result<(), Fault> {
        self.ambiguity.clone().map_or(Ok(()), Err)
    }

    pub fn check_insert(&self) -> Result<(), Fault> {
        let filled = [Some(&self.key), self.owner.as_ref(), self.expiry.as_ref(), self.version.as_ref()];
        let is_filled = |column: &Column| filled.iter().flatten().any(|filled| filled.name == column.name);
        if self.relation.columns.iter().all(|column| !column.is_required || is_filled(column)) {
            return Ok(());
        }
        Err(Fault::refused(format!(
            "{} has a NOT NULL column with no default, so no row can be inserted; name it in columns, or give it a default",
            self.title
        )))
    }

    pub fn inspection(&self, occupant: Occupant) -> Inspection {
        let (guarantee, frailty) = match (self.recipe, self.frailty) {
            // A row lock never reaches the disk, so it makes no difference how well the disk is written.
            (SqlRecipe::Pessimistic, _) => (Guarantee::Session, None),
            (_, Some(frailty)) => (Guarantee::BestEffort, Some(frailty.to_owned())),
            (_, None) => (Guarantee::DurableServer, None),
        };
        let no_counter = self.tokens.is_none().then(|| {
            format!(
                "there is no token counter, so tokens may not rise across clusters; create {:?}, and grant the role SELECT, INSERT and UPDATE on it",
                self.tokens_name()
            )
        });
        let table = format!("{}.{}", self.relation.schema, self.relation.name);
        let ambiguity = self.ambiguity.as_ref().map(Fault::to_string);
        let warning = ambiguity.or(frailty).or(self.login_warning.map(Into::into)).or(no_counter);
        Inspection { occupant, guarantee, table: Some(table), warning }
    }
}

/// At most 56 bytes, which leaves MySQL room to name a foreign key. The hash is FNV-1a, as it must never change.
fn companion(table: &str, role: &str) -> String {
    if table.len() <= 40 {
        return format!("{table}_distlock_{role}");
    }
    let hash = table.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{}_{hash:08x}_distlock_{role}", &table[..table.floor_char_boundary(31)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_tables_get_short_companions_of_their_own() {
        assert_eq!(companion("distributed_lock", "tokens"), "distributed_lock_distlock_tokens");
        let [one, other] = ["a", "b"].map(|end| companion(&("é".repeat(30) + end), "owners"));
        assert!(one != other && one.len() <= 56);
    }
}
