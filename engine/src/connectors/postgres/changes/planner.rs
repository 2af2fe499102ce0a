//! One table's planner, which takes its share of what its [`Group`] has cut.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::connector::edit::Edit;
use penstock_core::connector::{Backlog, Batch, Ledger, Offset, Planner, SourceContext, Split};
use penstock_core::error::Result;
use penstock_core::time::secs;
use serde_json::json;

use super::group::{Group, Saved};
use super::moved::redirect;
use super::slot::{self, Database};
use super::table::{Table, Wanted};
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::Attempt;
use crate::connectors::postgres::name::TableName;
use crate::connectors::postgres::server::Server;

/// What a split brings along, until its reader takes it.
pub(super) type Edits = Mutex<Vec<Edit>>;

pub(super) struct TablePlanner {
    cx: SourceContext,
    group: Arc<Mutex<Group>>,
    /// Its index in the group, and the last round that it has had.
    member: usize,
    round: u64,
}

impl TablePlanner {
    /// Makes the checks of a start. It changes nothing on the server.
    pub fn start(server: &Server, wanted: &Wanted, cx: &SourceContext) -> Attempt<Self> {
        let (db, saved) = (Connection::open(server, None)?, cx.start::<Saved>()?);
        let Database { identity, server } = Database::check(&db, server)?;
        let has_slot = saved.as_ref().map(|saved| slot::check(&db, &saved.slot, saved.lsn));
        let has_slot = has_slot.transpose()? == Some(true);
        let table =
            Table::find(&db, wanted, saved.as_ref().and_then(|saved| saved.copied.as_ref()))?;
        // The group's connection is that of its first table, whose search path may be another.
        let wanted = Wanted { name: TableName::parse(&table.name)?, fields: wanted.fields.clone() };
        let group = cx.shared(&identity, || Mutex::new(Group::new(server.clone(), cx)))?;
        let member = group.lock().join(&server, wanted, saved)?;
        if !has_slot && member == 0 {
            slot::check_room(&db)?;
        }
        Ok(Self { cx: cx.clone(), group, member, round: 0 })
    }
}

impl Planner for TablePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        let mut group = self.group.lock();
        if self.round == group.round {
            group.cut(&self.cx)?;
        }
        self.round = group.round;
        self.cx.set_outage(group.queue.trouble().outage);
        let mut splits = Vec::new();
        for mut part in std::mem::take(&mut group.members[self.member].parts) {
            redirect(&mut part, ledger)?;
            let edits: Edits = Mutex::new(part.edits);
            splits.push(Split::new("0", &())?.sized(part.bytes).attach(Arc::new(edits)));
        }
        // A source with a backlog may be left out of a batch, and no table of a group may be.
        Ok(group.has_batch.then(|| Batch::new(splits, Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.group.lock().saved(self.member))
    }

    fn shown(&self, offset: &Offset) -> Result<Offset> {
        let Saved { slot, lsn, .. } = offset.read()?;
        Offset::new(&json!({ "slot": slot, "lsn": lsn.map(|lsn| lsn.to_string()) }))
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.group.lock().freeze();
        Ok(())
    }

    fn catch_up(&mut self) {
        self.group.lock().catch_up();
    }

    fn is_unfinished(&self) -> bool {
        self.group.lock().is_unfinished
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        self.group.lock().committed(offset.read::<Saved>()?.lsn)
    }

    /// Rows wake the query. This is for a position that has moved without any.
    fn poll_after(&self) -> Option<Duration> {
        Some(secs(1))
    }

    fn is_behind(&self) -> bool {
        self.group.lock().is_behind
    }

    fn lag_unit(&self) -> Option<&'static str> {
        Some("bytes")
    }

    fn lag(&self) -> Option<u64> {
        self.group.lock().lag()
    }

    fn waiting_input(&self) -> Option<String> {
        let group = self.group.lock();
        (group.queue.trouble().waits_for_transactions && !group.has_ended()).then(|| {
            "a copy waits for the transactions that are open in Postgres to end".to_owned()
        })
    }
}
