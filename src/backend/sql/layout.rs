//! Whether a table can hold locks as the spec asks, and in which columns.

use super::{
    catalog::{Catalog, Column, Kind, Relation},
    collation::Collation,
    companions,
    counters::Counters,
    dialect::{Dialect, Zone},
    format::{Format, Times},
    key::Key,
    quota::Quota,
    recipe::Recipe,
    wanted::{Wanted, WantedColumn},
};
use crate::{
    api::{Guarantee, condition::Fault},
    backend::{Expiry, Inspection, Occupant},
};

/// What fits into an index entry in both families, with room to spare.
pub const MAX_KEY_BYTES: usize = 2048;

const OWNER_LENGTH: usize = 36;

/// The table as it is.
pub struct Layout {
    pub dialect: Dialect,
    pub recipe: &'static dyn Recipe,
    /// For messages: the table and its server.
    pub title: String,
    pub relation: Relation,
    pub columns: Columns,
    /// What goes into the region column, if there is one.
    pub region: String,
    pub zone: Zone,
    /// Known only where a template puts IDs into a text column.
    pub collation: Option<Collation>,
    /// Our table for the owner and expiry that the lock table has no column for, quoted.
    pub owners: Option<String>,
    pub counters: Counters,
    /// For `Pessimistic`, the limits on the connections that it keeps.
    pub quota: Quota,
    /// Why a later login may fail.
    pub login_warning: Option<&'static str>,
    /// Set if the table's name may lead other roles to another table. Holders then finish, and no new one starts.
    ambiguity: Option<Fault>,
    /// Why a crash of the server can lose a held row.
    durability_warning: Option<&'static str>,
}

/// The columns that are read and written.
pub struct Columns {
    pub key: Column,
    pub owner: Option<Column>,
    pub expiry: Option<Column>,
    pub version: Option<Column>,
    pub taken_at: Option<Column>,
    pub region: Option<Column>,
}

/// What a column has to be to play one part.
struct Role {
    field: &'static str,
    fits: fn(&Column) -> bool,
    needs: &'static str,
}

const OWNER: Role = Role { field: "owner", fits: can_hold_owner, needs: "a uuid, or text of at least 36 characters" };
const EXPIRY: Role = Role { field: "expiry", fits: Column::is_time, needs: "a timestamp or DATETIME" };
const EXPIRY_IN_SECONDS: Role = Role { field: "expiry", fits: Column::is_integer, needs: "an integer" };
const VERSION: Role = Role { field: "version", fits: Column::is_integer, needs: "an integer" };
const TAKEN_AT: Role = Role { field: "start of a hold", ..EXPIRY };
const REGION: Role = Role { field: "region", fits: Column::is_text, needs: "text" };

impl Layout {
    /// Leaves the collation, our own two tables, the quota and the login's warning for the caller to find.
    pub fn judge(
        wanted: &Wanted,
        dialect: Dialect,
        title: String,
        catalog: &Catalog,
        relation: Relation,
    ) -> Result<Self, Fault> {
        if relation.columns.is_empty() {
            return Err(Fault::denied(format!(
                "the role has no privileges on {title}; grant SELECT, INSERT, UPDATE, DELETE"
            )));
        }
        let refuse = |why: String| Fault::refused(format!("{title} {why}"));
        check_fit_for_locks(wanted, &relation).map_err(refuse)?;
        let columns = Columns::find(wanted, &relation).map_err(refuse)?;
        let zone = find_zone(wanted, dialect, catalog, &columns).map_err(refuse)?;

        let durability_warning = match (relation.is_logged, catalog.flushes_commits, dialect) {
            (false, ..) => Some("the table is UNLOGGED, so a crash empties it; set it LOGGED"),
            (_, false, Dialect::Postgres) => Some("fsync is off, so a crash can lose a held row; turn it on"),
            (_, false, Dialect::MySql) => Some("a crash can lose a held row; set innodb_flush_log_at_trx_commit to 1"),
            _ => None,
        };
        Ok(Self {
            dialect,
            recipe: wanted.recipe,
            ambiguity: catalog.namesake.as_ref().map(|namesake| wanted.ambiguity(&title, namesake)),
            title,
            counters: Counters::missing(dialect, &relation.name),
            relation,
            columns,
            region: wanted.region.clone(),
            zone,
            collation: None,
            owners: None,
            quota: Quota::unlimited(dialect),
            login_warning: None,
            durability_warning,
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
        companions::name(&self.relation.name, "owners")
    }

    pub fn lacks_lease_columns(&self) -> bool {
        self.columns.owner.is_none() || self.columns.expiry.is_none()
    }

    /// The columns in which an application may keep data of its own.
    pub fn other_columns(&self) -> impl Iterator<Item = &Column> {
        self.relation.columns.iter().filter(|column| !self.columns.includes(column))
    }

    pub fn check_key(&self, key: &Key) -> Result<(), Fault> {
        let confusion = self.collation.as_ref().zip(key.id()).and_then(|(it, id)| it.objection(&key.text, id));
        match self.objection_to(&key.text).or(confusion) {
            Some(why) => Err(key.refuse(&self.title, &why)),
            None => Ok(()),
        }
    }

    pub fn check_unambiguous(&self) -> Result<(), Fault> {
        self.ambiguity.clone().map_or(Ok(()), Err)
    }

    pub fn check_insert(&self) -> Result<(), Fault> {
        if self.other_columns().all(|column| !column.is_required) {
            return Ok(());
        }
        Err(Fault::refused(format!(
            "{} has a NOT NULL column with no default, so no row can be inserted; name it in columns, or give it a default",
            self.title
        )))
    }

    pub fn inspection(&self, occupant: Occupant) -> Inspection {
        let (guarantee, durability_warning) = match (self.recipe.writes_owner(), self.durability_warning) {
            // A row lock never reaches the disk, so it makes no difference how well the disk is written.
            (false, _) => (Guarantee::Session, None),
            (true, Some(durability_warning)) => (Guarantee::BestEffort, Some(durability_warning.to_owned())),
            (true, None) => (Guarantee::DurableServer, None),
        };
        let table = format!("{}.{}", self.relation.schema, self.relation.name);
        let ambiguity = self.ambiguity.as_ref().map(Fault::to_string);
        let warning =
            ambiguity.or(durability_warning).or(self.login_warning.map(Into::into)).or(self.counters.warning());
        Inspection { occupant, expiry: Expiry::Unknown, guarantee, table: Some(table), warning }
    }

    /// Why the key column would not keep `key` as it is.
    fn objection_to(&self, key: &str) -> Option<String> {
        if key.len() > MAX_KEY_BYTES {
            return Some(format!("it is longer than {MAX_KEY_BYTES} bytes"));
        }
        if key.contains('\0') {
            return Some("it has a NUL character".into());
        }
        let Column { kind, width, .. } = self.columns.key;
        let (length, unit) = match kind {
            Kind::Integer { least, greatest } => {
                let is_plain = |number: i64| number.to_string() == key && (least..=greatest).contains(&number);
                let fits = key.parse().is_ok_and(is_plain);
                return (!fits).then(|| format!("the key column holds plain integers from {least} to {greatest}"));
            }
            Kind::PaddedText if key.ends_with(' ') => return Some("a CHAR column drops its trailing space".into()),
            Kind::Bytes => (key.len(), "bytes"),
            _ => (key.chars().count(), "characters"),
        };
        let width = width.filter(|width| length > *width)?;
        Some(format!("it has {length} {unit}, and the key column takes {width}"))
    }
}

impl Columns {
    /// An error completes a sentence about the table.
    fn find(wanted: &Wanted, relation: &Relation) -> Result<Self, String> {
        let absent = |field: &str, name: &str| match wanted.format {
            Some(format) => format!(
                "has no column {name:?}, which the format {:?} needs; check table and columns, and that the library's schema is up to date",
                format.library
            ),
            None => format!("has no column {name:?}; set columns.{field} to the right name"),
        };
        // A column that the recipe has no use for, and that the spec does not name, may be of any type.
        let find = |role: &Role, WantedColumn { name, must_exist }: &WantedColumn, is_used: bool| match relation
            .column(name)
        {
            Some(column) if (role.fits)(column) => Ok(Some(column.clone())),
            Some(_) if *must_exist || is_used => {
                Err(format!("cannot hold the {} in {name:?}; that column must be {}", role.field, role.needs))
            }
            None if *must_exist => Err(absent(role.field, name)),
            _ => Ok(None),
        };
        let of_format = |role: &Role, name: fn(&Format) -> Option<&'static str>| match wanted.format.and_then(name) {
            Some(name) => find(role, &WantedColumn { name: name.into(), must_exist: true }, true),
            None => Ok(None),
        };

        let key = relation.column(&wanted.key).ok_or_else(|| absent("key", &wanted.key))?.clone();
        if !key.is_text() && !key.is_integer() {
            return Err("has a key column that is neither text nor an integer; use another table".into());
        }
        let region = of_format(&REGION, |format| format.region)?;
        if !relation.is_unique_on(&[&key]) && !region.iter().any(|region| relation.is_unique_on(&[&key, region])) {
            return Err(
                "has no primary key or unique index on its key column alone, so it cannot keep two holders apart; add one"
                    .into(),
            );
        }

        let is_leased = wanted.recipe.writes_owner();
        let is_in_seconds = wanted.format.is_some_and(|format| format.times == Times::UnixSeconds);
        Ok(Self {
            key,
            region,
            owner: find(&OWNER, &wanted.owner, is_leased)?,
            expiry: find(if is_in_seconds { &EXPIRY_IN_SECONDS } else { &EXPIRY }, &wanted.expiry, is_leased)?,
            // No library has a version, so a column of that name would be the application's own.
            version: if wanted.format.is_some() { None } else { find(&VERSION, &wanted.version, false)? },
            taken_at: of_format(&TAKEN_AT, |format| format.taken_at)?,
        })
    }

    fn includes(&self, column: &Column) -> bool {
        let optional = [&self.owner, &self.expiry, &self.version, &self.taken_at, &self.region];
        optional.into_iter().flatten().chain([&self.key]).any(|ours| ours.name == column.name)
    }
}

/// Read in the wrong zone, every row would be hours off, and live ones taken over.
fn find_zone(wanted: &Wanted, dialect: Dialect, catalog: &Catalog, columns: &Columns) -> Result<Zone, String> {
    let is_sent_as_wall_clock = dialect == Dialect::MySql && wanted.format.is_some();
    match (columns.expiry.as_ref().map(|expiry| expiry.kind), &wanted.zone) {
        (Some(Kind::WallClock), None) if !catalog.is_in_utc => {
            Err("has an expiry column with no time zone, and the server is not known to use UTC; set \
                 spec.backend.sql.timeZone to the zone that your applications write, such as UTC or Europe/Berlin"
                .into())
        }
        (Some(Kind::WallClock), Some(zone)) => Ok(Zone::Named(zone.clone())),
        (Some(Kind::Instant), Some(zone)) if is_sent_as_wall_clock => Ok(Zone::NamedAsServers(zone.clone())),
        _ => Ok(Zone::Same),
    }
}

/// An error completes a sentence about the table.
fn check_fit_for_locks(wanted: &Wanted, relation: &Relation) -> Result<(), String> {
    if !relation.is_transactional {
        return Err("has no transactions or row locks; use a plain table, in MySQL with InnoDB".into());
    }
    // A table that has a version column too only borrows a library's names.
    let may_be_a_librarys = wanted.format.is_none() && relation.column(&wanted.version.name).is_none();
    match Format::recognise(relation).filter(|_| may_be_a_librarys) {
        Some(library) => Err(format!(
            "has the columns of a lock library, and can be shared only in that library's format; set \
             spec.backend.sql.format to {library:?}"
        )),
        None => Ok(()),
    }
}

fn can_hold_owner(column: &Column) -> bool {
    column.kind == Kind::Uuid || column.is_text() && column.width.is_none_or(|width| width >= OWNER_LENGTH)
}
