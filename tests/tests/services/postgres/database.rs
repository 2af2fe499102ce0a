//! A database of a test's own, and `psql` to look into it.

use std::process::Command;

use penstock::connectors::postgres::Postgres;
pub use penstock_tests::fleet::eventually;

use crate::servers::setting;

/// Runs `sql` at `url`, and gives a line for each row, with `|` between values and `~` for NULL.
pub fn psql(url: &str, sql: &str) -> String {
    let mut command = Command::new("psql");
    command.args(["-XAtq", "-P", "null=~", "-v", "ON_ERROR_STOP=1", "-d", url, "-c", sql]);
    command.envs([("PGTZ", "UTC"), ("PGCLIENTENCODING", "UTF8"), ("PGSSLMODE", "disable")]);
    let output = command.output().expect("psql is installed");
    assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end_matches('\n').to_owned()
}

/// A new database, which lasts as long as the server's data.
pub struct Database {
    pub name: String,
    pub port: u16,
}

impl Database {
    /// Creates it, and runs `setup` in it.
    pub fn new(setup: &str) -> Self {
        let server = setting("PENSTOCK_TEST_POSTGRES");
        let port = server.rsplit([':', '/']).nth(1).unwrap().parse().unwrap();
        let database = Self { name: format!("test_{}", uuid::Uuid::new_v4().simple()), port };
        psql(&server, &format!("CREATE DATABASE {}", database.name));
        if !setup.is_empty() {
            database.sql(setup);
        }
        database
    }

    pub fn url(&self) -> String {
        self.url_as("postgres")
    }

    pub fn url_as(&self, credentials: &str) -> String {
        format!("postgres://{credentials}@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// The connector, with its default settings.
    pub fn postgres(&self) -> Postgres {
        Postgres::new(&self.url()).unwrap()
    }

    /// See [`psql`].
    pub fn sql(&self, sql: &str) -> String {
        psql(&self.url(), sql)
    }
}
