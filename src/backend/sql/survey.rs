//! Finds the tables, creates those that are missing, and checks the role's rights. Alters nothing that exists.

use std::{sync::Arc, time::Duration};

use super::{
    catalog::{self, Catalog},
    dialect::Dialect,
    failure::{Cause, Failure, read_only, unintelligible},
    layout::{Layout, MAX_KEY_BYTES, Wanted},
    pool::Pool,
    quota::Quota,
    relay::Relay,
};
use crate::api::{condition::Fault, stores::SqlRecipe};

pub async fn survey(pool: &Arc<Pool>, wanted: &Wanted) -> Result<Layout, Failure> {
    let (dialect, title) = (pool.dialect(), wanted.title(&pool.address.server));
    let mut catalog = read_catalog(pool, wanted).await?;
    if catalog.table.is_none() {
        if let Some(namesake) = &catalog.namesake {
            return Err(wanted.ambiguity(&title, namesake).into());
        }
        // Of two roles that create a table each at once, at least one sees the other's in this second reading.
        if create(pool, lock_table(dialect, wanted)).await? {
            catalog = read_catalog(pool, wanted).await?;
        }
    }
    let relation = catalog.table.take().ok_or_else(|| {
        Fault::denied(format!(
            "{title} is missing or hidden, and the role may not create it; create it and grant access"
        ))
    })?;
    let mut layout = Layout::judge(wanted, dialect, title, &catalog, relation)?;
    check_lock_table(pool, &layout).await?;
    layout.owners = find_owners(pool, &layout).await?;
    layout.tokens = find_tokens(pool, &layout).await?;
    if wanted.recipe == SqlRecipe::Pessimistic {
        layout.quota = Quota::read(dialect, &pool.commit(&[Quota::query(dialect).into()]).await?);
    }
    layout.login_warning = pool.address.relay.as_ref().and_then(Relay::warning);
    Ok(layout)
}

async fn read_catalog(pool: &Arc<Pool>, wanted: &Wanted) -> Result<Catalog, Failure> {
    let reply = pool.commit(&Catalog::queries(pool.dialect(), wanted.schema.as_deref(), &wanted.table)).await?;
    let catalog = Catalog::read(pool.dialect(), &reply).ok_or_else(|| unintelligible(&pool.address.server))?;
    if catalog.is_read_only {
        // After a failover, a new connection may reach the new primary.
        pool.forget_connections();
        return Err(read_only(&pool.address.server));
    }
    Ok(catalog)
}

async fn check_lock_table(pool: &Arc<Pool>, layout: &Layout) -> Result<(), Failure> {
    let (dialect, table) = (layout.dialect, layout.table());
    let key = dialect.name(&layout.key.name);
    let [insert, update, delete] = rehearse_writes(dialect, &table, &key);
    let mut checks = match layout.recipe {
        SqlRecipe::UniqueRow => vec![insert, update, delete],
        SqlRecipe::Optimistic => vec![update],
        SqlRecipe::Pessimistic => vec![format!("EXPLAIN SELECT {key} FROM {table} WHERE FALSE FOR UPDATE")],
    };
    checks.push(format!("SELECT 'clock', {}", dialect.clock(Duration::ZERO, layout.zone.as_deref())));
    if pool.commit(&checks).await?.first("clock").is_none_or(|clock| clock.text(1).is_empty()) {
        let server = &pool.address.server;
        return Err(Fault::invalid(format!(
            "the database at {server} does not know this timeZone; load its zone tables, or use SYSTEM or an offset"
        ))
        .into());
    }
    Ok(())
}

async fn find_owners(pool: &Arc<Pool>, layout: &Layout) -> Result<Option<String>, Failure> {
    if !layout.lacks_lease_columns() {
        return Ok(None);
    }
    let name = layout.owners_name();
    if layout.recipe == SqlRecipe::Pessimistic {
        // Only to give way to locks with another recipe.
        return Ok(exists(pool, layout, &name).await?.then(|| layout.beside(&name)));
    }
    let Some(owners) = ensure(pool, layout, &name, owners_table(layout)).await? else {
        return Err(Fault::denied(format!(
            "{} lacks an owner or expiry column, and the role may not create {name:?} to keep them in; set columns, or grant CREATE (in MySQL, REFERENCES too)",
            layout.title
        ))
        .into());
    };
    if needs_foreign_key(layout) {
        let reply = pool.commit(&[catalog::refers_to(&layout.relation, &name)]).await?;
        if reply.first("refers").is_none() {
            let why = format!("{name:?} needs a foreign key with ON DELETE CASCADE to {}; add it", layout.title);
            return Err(Fault::refused(why).into());
        }
    }
    Ok(Some(owners))
}

async fn find_tokens(pool: &Arc<Pool>, layout: &Layout) -> Result<Option<String>, Failure> {
    let name = layout.tokens_name();
    let columns = format!("lock_key {} PRIMARY KEY, token BIGINT NOT NULL", key_type(layout.dialect));
    ensure(pool, layout, &name, create_table(layout.dialect, &layout.beside(&name), &columns)).await
}

/// The quoted name of one of our own tables, unless it is missing and the role may not create it.
async fn ensure(pool: &Arc<Pool>, layout: &Layout, name: &str, definition: String) -> Result<Option<String>, Failure> {
    let is_there =
        exists(pool, layout, name).await? || (layout.relation.may_create_beside && create(pool, definition).await?);
    if !is_there {
        return Ok(None);
    }
    let table = layout.beside(name);
    let [insert, update, _] = rehearse_writes(layout.dialect, &table, "lock_key");
    match pool.commit(&[insert, update]).await {
        // Other roles use it, so doing without would miss their owners and tokens.
        Err(failure) if failure.cause == Cause::Forbidden => Err(Fault::denied(format!(
            "the role may not write to {name:?}, beside {}; grant it SELECT, INSERT, UPDATE and DELETE",
            layout.title
        ))
        .into()),
        outcome => outcome.map(|_| Some(table)),
    }
}

async fn exists(pool: &Arc<Pool>, layout: &Layout, name: &str) -> Result<bool, Failure> {
    let reply = pool.commit(&[catalog::exists(layout.dialect, &layout.relation.schema, name)]).await?;
    Ok(reply.first("exists").is_some())
}

/// Whether the table is there now. IF NOT EXISTS does not save PostgreSQL from a rival who has yet to commit.
async fn create(pool: &Arc<Pool>, definition: String) -> Result<bool, Failure> {
    let mut statements = vec![definition];
    if pool.dialect() == Dialect::Postgres {
        statements.insert(0, "SET LOCAL lock_timeout = '5s'".into());
    }
    match pool.commit(&statements).await {
        Err(failure) if failure.cause == Cause::Forbidden => Ok(false),
        Err(failure) if failure.cause != Cause::Duplicate => Err(failure),
        _ => Ok(true),
    }
}

/// An insert, an update and a delete that are checked for rights, but not run.
fn rehearse_writes(dialect: Dialect, table: &str, key: &str) -> [String; 3] {
    // MariaDB would otherwise ask for the other columns.
    let leniently = if dialect == Dialect::MySql { "IGNORE" } else { "" };
    [
        format!("EXPLAIN INSERT {leniently} INTO {table} ({key}) SELECT {key} FROM {table} WHERE FALSE"),
        format!("EXPLAIN UPDATE {table} SET {key} = {key} WHERE FALSE"),
        format!("EXPLAIN DELETE FROM {table} WHERE FALSE"),
    ]
}

/// One shape for all recipes. The expiry is an instant, so that sessions in any zone agree on it.
fn lock_table(dialect: Dialect, wanted: &Wanted) -> String {
    let [key, owner, expiry, version] = wanted.column_names().map(|name| dialect.name(name));
    let (owner_type, instant) = match dialect {
        Dialect::Postgres => ("text", "timestamptz"),
        Dialect::MySql => ("VARCHAR(255) COLLATE utf8mb4_bin", "TIMESTAMP(6)"),
    };
    let columns = format!(
        "{key} {} PRIMARY KEY, {owner} {owner_type} NULL, {expiry} {instant} NULL, {version} BIGINT NOT NULL DEFAULT 0",
        key_type(dialect)
    );
    create_table(dialect, &dialect.qualified(wanted.schema.as_deref(), &wanted.table), &columns)
}

fn owners_table(layout: &Layout) -> String {
    let (dialect, key) = (layout.dialect, &layout.key.definition);
    let mut columns = match dialect {
        Dialect::Postgres => "client_id text NOT NULL, expire_time timestamptz NOT NULL, row_mark text NOT NULL",
        Dialect::MySql => {
            "client_id VARBINARY(36) NOT NULL, expire_time DATETIME(6) NOT NULL, row_mark VARBINARY(36) NOT NULL"
        }
    }
    .to_owned();
    if needs_foreign_key(layout) {
        let (table, key) = (layout.table(), dialect.name(&layout.key.name));
        columns += &format!(", FOREIGN KEY (lock_key) REFERENCES {table} ({key}) ON DELETE CASCADE ON UPDATE CASCADE");
    }
    create_table(dialect, &layout.beside(&layout.owners_name()), &format!("lock_key {key} PRIMARY KEY, {columns}"))
}

/// MySQL shows nothing that tells a row with no owner from a later one of the same key. So our record of a row has to
/// go when the row does, or it would pass an outsider's row off as ours.
fn needs_foreign_key(layout: &Layout) -> bool {
    layout.dialect == Dialect::MySql && layout.owner.is_none()
}

fn key_type(dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres => "text COLLATE \"C\"".into(),
        Dialect::MySql => format!("VARBINARY({MAX_KEY_BYTES})"),
    }
}

fn create_table(dialect: Dialect, table: &str, columns: &str) -> String {
    let engine = if dialect == Dialect::MySql { " ENGINE = InnoDB" } else { "" };
    format!("CREATE TABLE IF NOT EXISTS {table} ({columns}){engine}")
}
