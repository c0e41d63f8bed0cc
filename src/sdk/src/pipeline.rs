//! Sends a connection's changes in order, each to take effect once.
//!
//! One numbered request is in flight at a time, and holds all the transactions that were waiting. So a resend after a
//! failover cannot overtake anything, and the cluster has only one reply to remember.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use quorun_api::encoding::{decode, encode};
use quorun_api::{
    Name, Operation, QueueName, Refusal, RefusalKind, SendReply, SendUnits, Sent, Span, Ticket, Unit, limits,
};
use tokio::sync::{mpsc, oneshot};

use crate::link::Link;
use crate::service::Envelope;

const REQUEST_BYTES: usize = 2 << 20;

pub type Responder<T> = oneshot::Sender<Result<T, Refusal>>;

/// What a connection works in.
#[derive(Clone)]
pub struct Scope {
    pub client: Name,
    pub to: Option<Name>,
}

impl Scope {
    pub fn envelope(&self, request: Bytes) -> Envelope {
        Envelope { client: self.client.clone(), to: self.to.clone(), ticket: None, wait: Span(0), request }
    }
}

pub enum Item {
    Send(Send),
    Change(Bytes, Responder<Bytes>),
}

pub struct Send {
    pub units: Vec<Unit>,
    /// A transaction that is already known to be bad takes its turn too, so that nothing overtakes it.
    pub fault: Option<Refusal>,
    pub responder: Responder<Vec<Sent>>,
}

struct Pipeline {
    link: Arc<Link>,
    scope: Scope,
    patience: Duration,
    last: Option<Ticket>,
    arriving: mpsc::UnboundedReceiver<Item>,
    waiting: VecDeque<Item>,
}

/// The channel holds each send that has been started and not answered, so callers bound it. The task ends with the last sender.
pub fn start(link: Arc<Link>, scope: Scope, patience: Duration) -> mpsc::UnboundedSender<Item> {
    let (sender, arriving) = mpsc::unbounded_channel();
    tokio::spawn(Pipeline { link, scope, patience, last: None, arriving, waiting: VecDeque::new() }.run());
    sender
}

impl Pipeline {
    async fn run(mut self) {
        loop {
            if self.waiting.is_empty() {
                self.waiting.extend(self.arriving.recv().await);
            }
            self.gather();
            match self.waiting.pop_front() {
                None => return,
                Some(Item::Change(request, responder)) => drop(responder.send(self.change(request).await)),
                Some(Item::Send(mut send)) => match send.fault.take() {
                    Some(fault) => self.fail(vec![send], fault),
                    None => self.send(send).await,
                },
            }
        }
    }

    fn gather(&mut self) {
        self.waiting.extend(std::iter::from_fn(|| self.arriving.try_recv().ok()));
    }

    async fn send(&mut self, first: Send) {
        let weight = |send: &Send| send.units.iter().map(Unit::weight).sum::<usize>();
        let (mut bytes, mut batch) = (weight(&first), vec![first]);
        while batch.len() < limits::TRANSACTIONS.most
            && let Some(Item::Send(send)) = self.waiting.pop_front_if(
                |item| matches!(item, Item::Send(send) if send.fault.is_none() && bytes + weight(send) <= REQUEST_BYTES),
            )
        {
            bytes += weight(&send);
            batch.push(send);
        }

        let request = SendUnits { transactions: batch.iter().map(|send| send.units.clone()).collect() };
        let reply = match self.change(encode(&request.into_request())).await.and_then(|reply| decode(&reply)) {
            Ok(reply) => reply,
            Err(refusal) => return self.fail(batch, refusal),
        };
        let (SendReply { committed, refused }, mut batch) = (reply, batch.into_iter());
        for (sent, send) in committed.into_iter().zip(&mut batch) {
            send.responder.send(Ok(sent)).ok();
        }
        if let (Some(refusal), Some(send)) = (refused, batch.next()) {
            batch.rev().for_each(|untried| self.waiting.push_front(Item::Send(untried)));
            self.fail(vec![send], refusal);
        }
    }

    /// Fails these sends, and all that wait behind them in one of their queues.
    fn fail(&mut self, sends: Vec<Send>, refusal: Refusal) {
        self.gather();
        let places = |unit: &Unit| {
            let own = unit.queues.iter().map(|queue| (unit.to.clone().or(self.scope.to.clone()), queue.clone()));
            own.chain(unit.receivers.iter().filter_map(|it| Some((Some(it.to.clone()), it.queue.clone()?))))
                .collect::<Vec<_>>()
        };
        let queues = |send: &Send| send.units.iter().flat_map(places).collect::<Vec<(_, QueueName)>>();
        let mut broken: BTreeSet<_> = sends.iter().flat_map(queues).collect();
        for item in std::mem::take(&mut self.waiting) {
            match item {
                Item::Send(send) if queues(&send).iter().any(|queue| broken.contains(queue)) => {
                    broken.extend(queues(&send));
                    let message = format!("not sent, since an earlier unit for the same queue failed: {refusal}");
                    send.responder.send(Err(Refusal::conflict(message))).ok();
                }
                item => self.waiting.push_back(item),
            }
        }
        sends.into_iter().for_each(|send| drop(send.responder.send(Err(refusal.clone()))));
    }

    async fn change(&mut self, request: Bytes) -> Result<Bytes, Refusal> {
        loop {
            let (reused, attempts) = (self.last.is_some(), AtomicU32::new(0));
            let last = match self.last.take() {
                Some(last) => last,
                None => self.open_producer().await?,
            };
            let ticket = Ticket { number: last.number + 1, ..last };
            let call = Envelope { ticket: Some(ticket), ..self.scope.envelope(request.clone()) };
            let reply = self.link.request(self.patience, request.len(), |node, context| {
                attempts.fetch_add(1, Ordering::Relaxed);
                let call = call.clone();
                async move { node.call(context, call).await }
            });
            let (reply, attempts) = (reply.await, attempts.into_inner());
            match reply {
                // The cluster has forgotten this idle producer, and the request was never sent before.
                Err(refusal) if refusal.kind == RefusalKind::OutcomeUnknown && reused && attempts == 1 => {}
                Err(refusal) if refusal.kind == RefusalKind::Unavailable && attempts > 0 => {
                    let message = format!("the request may or may not have taken effect: {refusal}");
                    return Err(Refusal { kind: RefusalKind::OutcomeUnknown, message, ..refusal });
                }
                // A refusal may come from the node, before the log has seen the number. A new producer is always right.
                Err(refusal) => return Err(refusal),
                Ok(reply) => {
                    self.last = Some(ticket);
                    return Ok(reply);
                }
            }
        }
    }

    async fn open_producer(&self) -> Result<Ticket, Refusal> {
        let reply =
            self.link.request(self.patience, 0, |node, context| async move { node.open_producer(context).await });
        Ok(Ticket { producer: decode(&reply.await?)?, number: 0 })
    }
}
