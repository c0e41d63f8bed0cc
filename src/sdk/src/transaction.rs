//! Builds units and transactions. A mistake, such as a name that is too long, shows when they are sent.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use quorun_api::{Call, Name, NoSend, Payload, PrepareUnits, Receiver, Sequence, Time, Unit};
use serde::Serialize;

use crate::pipeline::{Item, Send};
use crate::prepared::Prepared;
use crate::{Connection, Error, Sent};

/// A unit for a [`Transaction`], or for a handler to return.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewUnit {
    unit: Unit,
    fault: Option<Error>,
}

impl From<Unit> for NewUnit {
    fn from(unit: Unit) -> Self {
        Self { unit, fault: None }
    }
}

impl NewUnit {
    /// A unit with one call, whose data is sent as JSON.
    pub fn new(function: impl AsRef<str>, data: &(impl Serialize + ?Sized)) -> Self {
        Self::from(Unit::default()).call(function, data)
    }

    /// A unit with one call, whose data is sent as it is.
    pub fn bytes(function: impl AsRef<str>, bytes: impl Into<Bytes>) -> Self {
        Self::from(Unit::default()).payload(function.as_ref(), Ok(Payload::Bytes(bytes.into())))
    }

    /// Adds a call. One handler gets all the calls of a unit.
    pub fn call(self, function: impl AsRef<str>, data: &(impl Serialize + ?Sized)) -> Self {
        self.payload(function.as_ref(), Payload::json(data))
    }

    /// Adds a queue. A unit in several runs once, when it is first in all. A unit in none runs in no order.
    pub fn queue(self, name: impl AsRef<str>) -> Self {
        self.with(name.as_ref().parse(), |unit, name| unit.queues.push(name))
    }

    /// Chooses the TID, so that sending the unit again changes nothing, even after the program restarts.
    pub fn tid(self, tid: impl AsRef<str>) -> Self {
        self.with(tid.as_ref().parse(), |unit, tid| unit.tid = Some(tid))
    }

    /// Holds the unit back until then, and with it those behind it in its queues.
    pub fn not_before(self, time: Time) -> Self {
        self.with(Ok(time), |unit, time| unit.not_before = Some(time))
    }

    /// Sends it to a destination. Its queues are then that destination's outbound ones.
    pub fn to(self, destination: impl AsRef<str>) -> Self {
        self.with(destination.as_ref().parse(), |unit, name| unit.to = Some(name))
    }

    /// Has the destination's cluster store it in this inbound queue.
    pub fn target_queue(self, name: impl AsRef<str>) -> Self {
        self.with(name.as_ref().parse(), |unit, name| unit.target_queue = Some(name))
    }

    /// Adds a destination and one of its queues, in place of [`NewUnit::to`] and [`NewUnit::queue`]. The calls are stored
    /// once. Each receiver gets a unit of its own, whose TID is a chosen one with `.1`, `.2` and so on, in the order of their names.
    pub fn receiver(self, destination: impl AsRef<str>, queue: impl AsRef<str>) -> Self {
        let receiver =
            destination.as_ref().parse().and_then(|to| Ok(Receiver { to, queue: Some(queue.as_ref().parse()?) }));
        self.with(receiver, |unit, receiver| unit.receivers.push(receiver))
    }

    /// Keeps it in its queues until they are activated, or until it is pulled.
    pub fn nosend(self, nosend: NoSend) -> Self {
        self.with(Ok(nosend), |unit, nosend| unit.nosend = Some(nosend))
    }

    /// Takes in another's calls and queues. What either says about the whole unit holds for it.
    fn join(&mut self, NewUnit { unit: other, fault }: NewUnit) {
        let unit = &mut self.unit;
        let differs = unit.tid.as_ref().zip(other.tid.as_ref()).is_some_and(|(one, other)| one != other)
            || unit.target_queue.as_ref().zip(other.target_queue.as_ref()).is_some_and(|(one, other)| one != other);
        let conflict = differs.then(|| Error::invalid("calls that form one unit have different TIDs or target queues"));
        self.fault = self.fault.take().or(fault).or(conflict);
        unit.calls.extend(other.calls);

        unit.queues.extend(other.queues.into_iter().filter(|queue| !unit.queues.contains(queue)).collect::<Vec<_>>());
        (unit.tid, unit.target_queue) =
            (unit.tid.take().or(other.tid), unit.target_queue.take().or(other.target_queue));
        (unit.nosend, unit.not_before) = (unit.nosend.max(other.nosend), unit.not_before.max(other.not_before));
    }

    /// Promises to confirm the chosen TID, which is then kept until that, however long it takes. The stamp is a reply
    /// to `GetStamp` from the last ten minutes.
    pub fn will_confirm(self, stamp: u64) -> Self {
        self.with(Ok(stamp), |unit, stamp| unit.confirms = Some(stamp))
    }

    fn payload(self, function: &str, payload: Result<Payload, Error>) -> Self {
        let call = payload.and_then(|payload| Ok(Call { function: function.parse()?, payload }));
        self.with(call, |unit, call| unit.calls.push(call))
    }

    fn with<T>(mut self, value: Result<T, Error>, set: impl FnOnce(&mut Unit, T)) -> Self {
        match value {
            Ok(value) => set(&mut self.unit, value),
            Err(fault) => self.fault = self.fault.or(Some(fault)),
        }
        self
    }
}

/// The units, and the first reason why they are no valid transaction.
pub(crate) fn finish(new: Vec<NewUnit>) -> (Vec<Unit>, Option<Error>) {
    let fault = new.iter().find_map(|new| new.fault.clone());
    let units: Vec<_> = new.into_iter().map(|new| new.unit).collect();
    let fault = fault.or_else(|| quorun_api::check_transaction(&units).err());
    (units, fault)
}

/// Units that enter all their queues, or none.
#[must_use = "nothing is sent before commit"]
pub struct Transaction<'a> {
    connection: &'a Connection,
    units: Vec<NewUnit>,
    /// Which of them gathers the calls to each destination, or to each list of receivers.
    joint: BTreeMap<(Option<Name>, BTreeSet<Receiver>), usize>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self { connection, units: Vec::new(), joint: BTreeMap::new() }
    }

    /// Adds a call to the one unit that the transaction has for its destination, which is in all the queues that such
    /// calls name. Calls with and without a queue mix in any order.
    pub fn call(mut self, call: NewUnit) -> Self {
        let to = call.unit.to.clone().or(self.connection.destination().cloned());
        match *self.joint.entry((to, call.unit.receivers.iter().cloned().collect())).or_insert(self.units.len()) {
            index if index < self.units.len() => self.units[index].join(call),
            _ => self.units.push(call),
        }
        self
    }

    /// Stores the units and takes their places, and leaves it to the application's own commit whether they run.
    ///
    /// `sequence` says whether units that [`Prepared::commit`] adds go before or after these.
    pub async fn prepare(self, sequence: Sequence) -> Result<Prepared, Error> {
        let (units, fault) = finish(self.units);
        fault.map_or(Ok(()), Err)?;
        let sent = self.connection.call(PrepareUnits { units, sequence, timeout: None }).await?;
        let tid = sent.first().ok_or_else(|| Error::invalid("a prepared transaction needs a unit"))?.tid.clone();
        Ok(Prepared { sent, ..self.connection.prepared(tid) })
    }

    /// Adds a separate unit.
    pub fn unit(mut self, unit: impl Into<NewUnit>) -> Self {
        self.units.push(unit.into());
        self
    }

    /// Sends the transaction now, behind the connection's earlier sends. The future tells how that went.
    ///
    /// If it is refused, so are the sends that already wait behind it for one of its queues.
    pub fn commit(self) -> impl Future<Output = Result<Vec<Sent>, Error>> + use<> {
        let (units, fault) = finish(self.units);
        self.connection.enqueue(|responder| Item::Send(Send { units, fault, responder })).boxed()
    }
}

/// A transaction of one unit. It is sent when it is awaited, or at `into_future()`, which lets sends be pipelined.
#[must_use = "nothing is sent before this is awaited"]
pub struct Sending<'a> {
    connection: &'a Connection,
    unit: NewUnit,
}

impl<'a> Sending<'a> {
    pub(crate) fn new(connection: &'a Connection, unit: NewUnit) -> Self {
        Self { connection, unit }
    }

    /// See [`NewUnit::queue`].
    pub fn queue(self, name: impl AsRef<str>) -> Self {
        Self { unit: self.unit.queue(name), ..self }
    }

    /// See [`NewUnit::to`].
    pub fn to(self, destination: impl AsRef<str>) -> Self {
        Self { unit: self.unit.to(destination), ..self }
    }

    /// See [`NewUnit::target_queue`].
    pub fn target_queue(self, name: impl AsRef<str>) -> Self {
        Self { unit: self.unit.target_queue(name), ..self }
    }

    /// See [`NewUnit::nosend`].
    pub fn nosend(self, nosend: NoSend) -> Self {
        Self { unit: self.unit.nosend(nosend), ..self }
    }

    /// See [`NewUnit::tid`].
    pub fn tid(self, tid: impl AsRef<str>) -> Self {
        Self { unit: self.unit.tid(tid), ..self }
    }

    /// See [`NewUnit::not_before`].
    pub fn not_before(self, time: Time) -> Self {
        Self { unit: self.unit.not_before(time), ..self }
    }
}

impl IntoFuture for Sending<'_> {
    type Output = Result<Sent, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let committed = self.connection.transaction().unit(self.unit).commit();
        async { committed.await?.pop().ok_or_else(|| Error::invalid("the reply names no unit")) }.boxed()
    }
}
