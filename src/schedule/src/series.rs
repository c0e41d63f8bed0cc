//! A job's due times: those of its rule, moved off closed days, and limited to its window and its dates.

use std::iter;
use std::sync::Arc;

use jiff::Timestamp;
use quorun_api::planning::{Due, Schedule};
use quorun_api::{Calendar, Date, OnClosed, Refusal, Span, Start, Time};

use crate::rule::{Rule, YEARS};
use crate::zone::{TICK, Zone};

/// A refusal from a method says that the calendar does not reach far enough.
pub struct Series {
    pub zone: Zone,
    start: Start,
    rule: Rule,
    calendar: Arc<Calendar>,
}

impl Series {
    pub fn new(Schedule { start, zone, calendar, anchor }: &Schedule) -> Result<Self, Refusal> {
        let (zone, calendar) = (Zone::named(zone)?, calendar.clone().unwrap_or(Calendar::WEEKDAYS.into()));
        Ok(Self { rule: Rule::new(start, &zone, &calendar, *anchor)?, start: start.clone(), zone, calendar })
    }

    /// The times at which it runs, after `after`.
    pub fn runs(&self, mut after: Time) -> impl Iterator<Item = Result<Time, Refusal>> {
        iter::from_fn(move || {
            let horizon = after.plus(Span::days(366 * YEARS as u64));
            while after < horizon {
                match self.next(after).transpose()? {
                    Ok(due) if due.closed => after = (self.zone.start_of(due.date.plus(1)) - TICK).into(),
                    due => return Some(due.map(|due| due.time).inspect(|time| after = *time)),
                }
            }
            None
        })
    }

    /// The first due time after `after`.
    pub fn next(&self, after: Time) -> Result<Option<Due>, Refusal> {
        if after >= Time::LAST {
            return Ok(None);
        }
        let mut after = self.within_dates(Timestamp::from(after) + TICK) - TICK;
        let mut last_day = self.start.end_date;
        let may_end = |after| self.start.end_date.is_some_and(|end| self.zone.start_of(end.plus(1)) - TICK <= after);
        // What lies past the calendar does not matter to a series that ends within it.
        let ends_within = self.start.end_date.is_some_and(|end| self.calendar.is_working(end).is_ok());
        while !may_end(after)
            && let Some(time) =
                self.moved(after).or_else(|unknown| if ends_within { Ok(None) } else { Err(unknown) })?
        {
            let date = Date(self.zone.local(time).date());
            if date > *last_day.get_or_insert(date.plus(366 * i32::from(YEARS))) {
                break;
            }
            match self.within_window(time) {
                opens if opens > time => after = opens - TICK,
                _ => {
                    let closed = self.start.on_closed == Some(OnClosed::Skip) && !self.calendar.is_working(date)?;
                    return Ok(Some(Due { time: time.into(), date, closed }));
                }
            }
        }
        Ok(None)
    }

    /// When a run that is triggered at `time` may start, or else why it is skipped.
    pub fn opening(&self, time: Time) -> Result<Result<Time, String>, Refusal> {
        let (date, mut time) = (self.zone.date(time), Timestamp::from(time));
        if self.start.start_date.is_some_and(|start| date < start) || self.start.end_date.is_some_and(|end| end < date)
        {
            return Ok(Err(format!("{date} is outside the job's start and end dates")));
        }
        if self.start.on_closed == Some(OnClosed::Skip) && !self.calendar.is_working(date)? {
            return Ok(Err(format!("closed day: {date}")));
        }
        loop {
            time = self.within_window(time);
            let date = Date(self.zone.local(time).date());
            if self.start.on_closed.is_none_or(|action| action == OnClosed::Run) || self.calendar.is_working(date)? {
                return Ok(Ok(time.into()));
            }
            time = self.zone.start_of(self.calendar.working_day(date, 1)?);
        }
    }

    fn within_dates(&self, time: Timestamp) -> Timestamp {
        self.start.start_date.map_or(time, |start| time.max(self.zone.start_of(start)))
    }

    /// `time`, or when the window opens next.
    fn within_window(&self, time: Timestamp) -> Timestamp {
        let local = self.zone.local(time);
        let Some(window) = self.start.window.filter(|window| !window.holds(local.time())) else { return time };
        let opens = |days| Date(local.date()).plus(days).0.to_datetime(window.opens.0);
        // Where the clock goes back, the window may open twice.
        let twice = self.zone.0.to_ambiguous_timestamp(opens(0)).later().ok().filter(|_| local.time() < window.opens.0);
        let times = [Some(self.zone.resolve(opens(0))), twice, Some(self.zone.resolve(opens(1)))];
        times.into_iter().flatten().find(|opens| *opens > time).unwrap_or(time)
    }

    /// The rule's next time, with those of closed days at the same time of day on the working day before or after.
    fn moved(&self, after: Timestamp) -> Result<Option<Timestamp>, Refusal> {
        let step = match self.start.on_closed {
            Some(OnClosed::After) => 1,
            Some(OnClosed::Before) => -1,
            _ => return self.rule.next(&self.zone, after),
        };
        let mut day = Date(self.zone.local(after).date());
        loop {
            // Past the calendar's end no day is known to be closed, so none gives its times to this one.
            let closed = (1..366)
                .map(|count| day.plus(-step * count))
                .take_while(|other| self.calendar.is_working(*other) == Ok(false));
            let sources: Vec<_> = iter::once(day).chain(closed).collect();
            let first = sources.iter().copied().fold(day, Date::min);
            let Some(coming) = self.rule.next(&self.zone, self.zone.start_of(first) - TICK)? else { return Ok(None) };
            let coming = Date(self.zone.local(coming).date());
            if sources.contains(&coming) && self.calendar.is_working(day)? {
                let times = sources.iter().map(|source| self.taken_from(*source, day, after));
                if let Some(time) = times.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min() {
                    return Ok(Some(time));
                }
            }
            let nearest = if step > 0 { coming } else { self.calendar.working_day(coming, -1).unwrap_or(coming) };
            day = nearest.max(day.plus(1));
        }
    }

    /// The first time after `after` that `day` gets from `source`.
    fn taken_from(&self, source: Date, day: Date, after: Timestamp) -> Result<Option<Timestamp>, Refusal> {
        let mut from = match self.zone.local(after) {
            local if local.date() != day.0 => self.zone.start_of(source) - TICK,
            _ if source == day => after,
            local => self.zone.resolve(source.0.to_datetime(local.time())) - TICK,
        };
        while let Some(time) =
            self.rule.next(&self.zone, from)?.filter(|time| self.zone.local(*time).date() == source.0)
        {
            let moved =
                if source == day { time } else { self.zone.resolve(day.0.to_datetime(self.zone.local(time).time())) };
            if moved > after {
                return Ok(Some(moved));
            }
            from = time;
        }
        Ok(None)
    }
}
