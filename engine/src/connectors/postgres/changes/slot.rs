//! The replication slot, and what the server must allow for it.

use std::sync::Arc;

use penstock_core::error::refused;
use tokio_postgres::types::Type;

use super::login;
use super::pgoutput::Lsn;
use super::table::{PUBLICATION_PREFIX, START_ANEW};
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::quoted;
use crate::connectors::postgres::server::Server;

const SLOT_PREFIX: &str = "penstock_";

/// The advisory lock that a query shares while it has publications and may have no slot.
pub(super) const PUBLICATIONS_LOCK: &str = "hashtext('penstock_publications')";

pub(super) fn new_name() -> String {
    format!("{SLOT_PREFIX}{}", uuid::Uuid::new_v4().simple())
}

/// Where the server's log ends.
pub(super) fn end_of_log(db: &Connection) -> Attempt<Lsn> {
    db.query("SELECT pg_current_wal_lsn()::text", &[])?[0].get::<_, &str>(0).parse()
}

/// A database that can be followed.
pub(super) struct Database {
    /// The same however the server is reached, and another for a server that is a copy of it.
    pub identity: String,
    /// With the user and the database filled in.
    pub server: Server,
}

impl Database {
    /// Refuses a server or a user that cannot replicate.
    pub fn check(db: &Connection, server: &Server) -> Attempt<Self> {
        let sql = "SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()::text, \
                session_user::text, current_setting('wal_level'), pg_is_in_recovery(), \
                current_setting('synchronous_standby_names')";
        let found = &db.query(sql, &[])?[0];
        let (started, database, user): (&str, &str, &str) =
            (found.get(0), found.get(1), found.get(2));
        let is_own_name = |name: &str| {
            let own = server.config.get_application_name().unwrap_or_default();
            name == "*" || name.eq_ignore_ascii_case(own)
        };
        let refusal = match found.get(3) {
            _ if found.get(4) => Some("it is a standby, and only a primary can be followed".to_owned()),
            "logical" => found.get::<_, &str>(5).split([' ', ',', '(', ')', '"']).any(is_own_name).then(|| {
                "its commits would wait for this query as for a standby. Name the real standbys: \
                 ALTER SYSTEM SET synchronous_standby_names = '..'"
                    .to_owned()
            }),
            level => Some(format!(
                "its `wal_level` is `{level}`. Run this and restart it: ALTER SYSTEM SET wal_level = logical"
            )),
        };
        if let Some(refusal) = refusal {
            return Err(refused(format!("cannot follow {}: {refusal}", server.location())).into());
        }
        let mut server = server.clone();
        server.config.user(user).dbname(database);
        // Hosted servers grant the right in ways of their own, so only trying tells.
        login::open(&server, &Arc::default()).map_err(|failure| with_advice(failure, user))?;
        Ok(Self { identity: format!("postgres {started} {database}"), server })
    }
}

fn with_advice(failure: Failure, user: &str) -> Failure {
    let error = penstock_core::error::Error::from(failure);
    let advice = match error.to_string() {
        cause if cause.contains("SQLSTATE 42501") => {
            format!("{cause}. Run: ALTER ROLE {} REPLICATION", quoted(user))
        }
        cause if cause.contains("startup parameter") => {
            format!("{cause}. Connect to the server itself, and not to a pooler")
        }
        _ => return error.into(),
    };
    refused(advice).into()
}

/// Says whether the slot exists. It refuses one that cannot give all changes from the position `from`.
pub(super) fn check(db: &Connection, slot: &str, from: Option<Lsn>) -> Attempt<bool> {
    let sql = "SELECT wal_status = 'lost', confirmed_flush_lsn::text FROM pg_replication_slots \
        WHERE slot_name = $1 AND database = current_database()";
    let found = db.query(sql, &[(&slot, Type::TEXT)])?;
    let is_lost = found.first().and_then(|slot| slot.get(0)) == Some(true);
    let confirmed = found.first().and_then(|slot| slot.get::<_, Option<&str>>(1));
    let fault = match (confirmed.map(str::parse::<Lsn>).transpose()?, from) {
        _ if is_lost => {
            "is lost: the server has removed log that it needed, as `max_slot_wal_keep_size` allows"
                .to_owned()
        }
        (None, Some(_)) => {
            "does not exist: it has been dropped, or this is another server".to_owned()
        }
        (Some(confirmed), Some(from)) if confirmed > from => format!(
            "is at {confirmed}, ahead of the checkpoint at {from}: the checkpoint is an old copy, or something else has read the slot"
        ),
        (_, Some(from)) if end_of_log(db)? < from => {
            format!(
                "is on a server whose log ends before the checkpoint at {from}, as after a restore"
            )
        }
        _ => return Ok(!found.is_empty()),
    };
    let drop =
        if found.is_empty() { String::new() } else { format!(", and call `drop_slot({slot:?})`") };
    Err(refused(format!(
        "the replication slot {slot} {fault}. Changes are missing. {START_ANEW}{drop}"
    ))
    .into())
}

/// Before a slot is made: refuses if there is no room for it, and warns of others that nothing reads.
pub(super) fn check_room(db: &Connection) -> Attempt<()> {
    let sql = "SELECT count(*), current_setting('max_replication_slots')::bigint, \
            string_agg(slot_name::text, ', ') FILTER (WHERE NOT active AND starts_with(slot_name::text, $1)) \
        FROM pg_replication_slots";
    let found = &db.query(sql, &[(&SLOT_PREFIX, Type::TEXT)])?[0];
    let (used, most, idle): (i64, i64, Option<&str>) = (found.get(0), found.get(1), found.get(2));
    let idle = idle.map(|idle| format!(
        "no query is reading the slots {idle}, which keep the server's log from being removed. Call `drop_slot` for those that are not needed"
    ));
    if used >= most {
        let idle = idle.map(|idle| format!(". Or note that {idle}")).unwrap_or_default();
        return Err(refused(format!(
            "all {most} replication slots are in use. Run this and restart the server: ALTER SYSTEM SET max_replication_slots = {}{idle}",
            most + 10
        ))
        .into());
    }
    idle.iter().for_each(|idle| tracing::warn!("{idle}"));
    Ok(())
}

pub(in crate::connectors::postgres) fn drop_slot(server: &Server, slot: &str) -> Attempt<()> {
    let db = Connection::open(server, None)?;
    let sql = "SELECT slot_name::text FROM pg_replication_slots \
        WHERE database = current_database() AND starts_with(slot_name::text, $1)";
    let slots = db.query(sql, &[(&SLOT_PREFIX, Type::TEXT)])?;
    let slots: Vec<&str> = slots.iter().map(|row| row.get(0)).collect();
    if !slots.contains(&slot) {
        let location = server.location();
        return Err(refused(format!(
            "{location} has no slot `{slot}` of a query's. It has {slots:?}"
        ))
        .into());
    }
    db.execute("SELECT pg_drop_replication_slot($1::name)", &[(&slot, Type::TEXT)])?;
    let is_locked: bool =
        db.query(&format!("SELECT pg_try_advisory_lock({PUBLICATIONS_LOCK})"), &[])?[0].get(0);
    if is_locked && db.query(sql, &[(&SLOT_PREFIX, Type::TEXT)])?.is_empty() {
        let sql = "SELECT pubname::text FROM pg_publication \
            WHERE starts_with(pubname::text, $1) AND pg_has_role(pubowner, 'USAGE')";
        for publication in db.query(sql, &[(&PUBLICATION_PREFIX, Type::TEXT)])? {
            db.run(&format!("DROP PUBLICATION IF EXISTS {}", quoted(publication.get(0))))?;
        }
    }
    Ok(())
}
