//! One connection of either family, spoken to in plain text.

use sqlx::{AssertSqlSafe, ColumnIndex, Connection as _, Decode, MySqlConnection, PgConnection, raw_sql};

use super::address::Options;

pub enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

/// What all the statements of one message returned. A query names its rows by a tag in their first column.
pub struct Reply(Vec<Record>);

/// The columns of one row, where NULL is empty.
pub struct Record(Vec<String>);

impl Connection {
    pub async fn open(options: &Options) -> sqlx::Result<Self> {
        Ok(match options {
            Options::Postgres(options) => Self::Postgres(PgConnection::connect_with(options).await?),
            Options::MySql(options) => Self::MySql(MySqlConnection::connect_with(options).await?),
        })
    }

    pub async fn send(&mut self, sql: &str) -> sqlx::Result<Reply> {
        let sql = raw_sql(AssertSqlSafe(sql));
        match self {
            Self::Postgres(connection) => Reply::read(&sql.fetch_all(connection).await?),
            Self::MySql(connection) => Reply::read(&sql.fetch_all(connection).await?),
        }
    }

    pub async fn ping(&mut self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(connection) => connection.ping().await,
            Self::MySql(connection) => connection.ping().await,
        }
    }

    pub async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::Postgres(connection) => connection.close().await,
            Self::MySql(connection) => connection.close().await,
        }
    }
}

impl Reply {
    pub fn all(&self, tag: &str) -> impl Iterator<Item = &Record> {
        self.0.iter().filter(move |record| record.text(0) == tag)
    }

    pub fn first(&self, tag: &str) -> Option<&Record> {
        self.all(tag).next()
    }

    fn read<R: sqlx::Row>(rows: &[R]) -> sqlx::Result<Self>
    where
        usize: ColumnIndex<R>,
        for<'r> String: Decode<'r, R::Database>,
    {
        let cell = |row: &R, index| row.try_get_unchecked::<Option<String>, _>(index).map(Option::unwrap_or_default);
        let record = |row: &R| (0..row.len()).map(|index| cell(row, index)).collect::<Result<_, _>>().map(Record);
        rows.iter().map(record).collect::<Result<_, _>>().map(Self)
    }
}

impl Record {
    pub fn text(&self, index: usize) -> &str {
        self.0.get(index).map_or("", String::as_str)
    }

    pub fn number(&self, index: usize) -> Option<i64> {
        self.text(index).parse().ok()
    }

    pub fn flag(&self, index: usize) -> bool {
        matches!(self.text(index), "1" | "t")
    }
}
