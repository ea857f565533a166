use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// A file under BENCH_DIR, by default /var/tmp
    Sqlite,
    /// A database on the server at ONCEBOX_TEST_POSTGRES
    Postgres,
}

/// An empty database, deleted when dropped.
pub struct Store {
    /// A file path or a `postgres://` URL.
    pub url: String,
    place: Place,
}

enum Place {
    Directory { _deleted_on_drop: TempDir },
    Server { url: String, database: String },
}

impl Store {
    pub fn create(engine: Engine) -> Result<Self> {
        if engine == Engine::Sqlite {
            let directory = TempDir::with_prefix_in("oncebox-bench.", disk())?;
            let url = directory.path().join("queue.db").display().to_string();
            return Ok(Self { url, place: Place::Directory { _deleted_on_drop: directory } });
        }
        let server = env::var("ONCEBOX_TEST_POSTGRES")
            .context("no PostgreSQL server: start this through benches/peers/run")?;
        let database = format!("bench_{:x}", rand::random::<u64>());
        psql(&server, &format!("CREATE DATABASE {database}"))?;
        // Nobody pays for the dirty pages of the contestant before.
        psql(&server, "CHECKPOINT")?;
        let (host, _) = server.rsplit_once('/').context("the server's URL names no database")?;
        Ok(Self {
            url: format!("{host}/{database}"),
            place: Place::Server { url: server, database },
        })
    }

    /// Does for a new backlog what a server would have done by the time it had built up.
    pub fn rest(&self) -> Result<()> {
        if let Place::Server { .. } = self.place {
            psql(&self.url, "ANALYZE")?;
            psql(&self.url, "CHECKPOINT")?;
        }
        Ok(())
    }
}

/// Not /tmp, which is often in memory.
fn disk() -> String {
    env::var("BENCH_DIR").unwrap_or("/var/tmp".into())
}

/// Ends a long run before it can fill the disk.
pub fn ensure_disk_space() -> Result<()> {
    const SPARE_KIB: u64 = 5 << 20;
    let table = String::from_utf8(Command::new("df").args(["-Pk", &disk()]).output()?.stdout)?;
    let free = table.lines().nth(1).and_then(|row| row.split_whitespace().nth(3));
    ensure!(free.context("df")?.parse::<u64>()? > SPARE_KIB, "under 5 GiB is left on {}", disk());
    Ok(())
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Place::Server { url, database } = &self.place
            && let Err(error) = psql(url, &format!("DROP DATABASE {database} WITH (FORCE)"))
        {
            eprintln!("{error}");
        }
    }
}

/// A program and not a driver, so that each contestant chooses its own driver's version.
fn psql(url: &str, sql: &str) -> Result<()> {
    let psql = Command::new("psql").args(["-Xq", "-c", sql, url]).output().context("psql")?;
    ensure!(psql.status.success(), "{sql}: {}", String::from_utf8_lossy(&psql.stderr));
    Ok(())
}
