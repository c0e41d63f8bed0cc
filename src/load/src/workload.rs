//! The workloads, and how each one sends.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// 64 queues, each with one send and one delivery in flight
    Ordered,
    /// The same, with a new queue for every unit
    Keyed,
    /// Producers alone, with 16 sends in flight to each of 64 queues
    Send,
    /// The worker alone, on a backlog in 64 queues, of 20,000 units for each of the seconds
    Drain,
    /// One queue, with one send and one delivery in flight
    Hot,
    /// One queue, with 100 sends in flight and deliveries of up to 100
    HotBatch,
    /// One queue, at 100 units a second
    Latency,
    /// The same, with a new queue for every unit. Kill or freeze the leader meanwhile, and read the longest wait
    Failover,
    /// Producers alone, with a new queue for every unit, until there are 1,000,000
    Many,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Consumer {
    Never,
    Meanwhile,
    Afterwards,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub producers: u32,
    /// Sends that each has in flight.
    pub in_flight: usize,
    /// Deliveries that a queue may have in flight.
    pub window: u16,
    /// Each unit gets a queue of its own.
    pub is_keyed: bool,
    /// Each producer stops after so many. With none, it stops when the time is up.
    pub units: Option<u32>,
    pub payload_bytes: usize,
    pub length: Duration,
    /// Between a producer's sends.
    pub interval: Duration,
    pub consumer: Consumer,
}

impl Workload {
    pub fn shape(self, seconds: u32) -> Shape {
        let ordered = Shape {
            producers: 64,
            in_flight: 1,
            window: 1,
            is_keyed: false,
            units: None,
            payload_bytes: 256,
            length: Duration::from_secs(seconds.into()),
            interval: Duration::ZERO,
            consumer: Consumer::Meanwhile,
        };
        let (send, hot) =
            (Shape { in_flight: 16, consumer: Consumer::Never, ..ordered }, Shape { producers: 1, ..ordered });
        let latency = Shape { interval: Duration::from_millis(10), ..hot };
        match self {
            Self::Ordered => ordered,
            Self::Keyed => Shape { is_keyed: true, ..ordered },
            Self::Send => send,
            Self::Drain => {
                let units = Some(seconds.saturating_mul(20_000) / send.producers);
                Shape { units, consumer: Consumer::Afterwards, ..send }
            }
            Self::Hot => hot,
            Self::HotBatch => Shape { in_flight: 100, window: 100, ..hot },
            Self::Latency => latency,
            Self::Failover => Shape { is_keyed: true, ..latency },
            Self::Many => Shape { is_keyed: true, units: Some(1_000_000 / send.producers), ..send },
        }
    }
}

impl Shape {
    pub fn queue(&self, producer: u32, number: u32) -> String {
        if self.is_keyed { format!("Q{producer}_{number}") } else { format!("Q{producer}") }
    }

    pub fn is_consumed(&self) -> bool {
        self.consumer != Consumer::Never
    }

    /// How far a producer may be ahead of the consumer, so that both run at the same rate.
    pub(crate) fn backlog(&self) -> usize {
        if self.consumer == Consumer::Meanwhile { 16.max(4 * self.in_flight) } else { u32::MAX as usize }
    }
}
