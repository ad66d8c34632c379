//! Reads a query, and writes the reply to it. No I/O.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};

use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, NS, SOA, SRV};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use hickory_proto::serialize::binary::BinDecodable;

use super::directory::Lookup;
use super::instances::{Address, InstanceSet, shuffled};
use super::name;

/// Nothing may be cached: an instance that has left must not be handed out again.
const TTL: u32 = 0;
/// The largest UDP payload that crosses any path unfragmented.
const LARGEST_DATAGRAM: u16 = 1232;
const SMALLEST_RECORD: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

/// A well-formed query, with its partly built reply.
pub(super) struct Exchange {
    pub(super) question: Query,
    /// The address given in place of 127.0.0.1, which inside a task's network would be the task itself.
    pub(super) host_loopback: Option<IpAddr>,
    /// The name that answers are added under: the question's, or the target of the last CNAME.
    owner: Name,
    reply: Message,
    limit: usize,
}

impl Exchange {
    /// For a query that cannot be answered, the error is the error reply, or `None` to send nothing.
    pub(super) fn read(packet: &[u8], transport: Transport) -> Result<Self, Option<Vec<u8>>> {
        // Replying to a reply could make two servers loop for ever.
        let header = Header::from_bytes(packet).ok().filter(|header| header.message_type == MessageType::Query);
        let header = header.ok_or(None)?;
        let mut reply = Message::response(header.id, header.op_code);
        reply.metadata = Metadata::response_from_request(&header);
        let refuse = |mut reply: Message, code| {
            reply.metadata.response_code = code;
            reply.to_vec().ok()
        };
        if header.op_code != OpCode::Query {
            return Err(refuse(reply, ResponseCode::NotImp));
        }
        let query = (header.counts.queries == 1).then(|| Message::from_vec(packet).ok()).flatten();
        let Some((question, edns)) = query.and_then(|mut query| Some((query.queries.pop()?, query.edns))) else {
            return Err(refuse(reply, ResponseCode::FormErr));
        };
        reply.add_query(question.clone());
        if let Some(theirs) = &edns {
            let mut ours = Edns::new();
            ours.set_max_payload(LARGEST_DATAGRAM);
            reply.set_edns(ours);
            if theirs.version() > 0 {
                return Err(refuse(reply, ResponseCode::BADVERS));
            }
        }
        let is_transfer = matches!(question.query_type, RecordType::AXFR | RecordType::IXFR);
        if is_transfer || !matches!(question.query_class, DNSClass::IN | DNSClass::ANY) {
            return Err(refuse(reply, ResponseCode::Refused));
        }
        let limit = match transport {
            Transport::Udp => edns.map_or(0, |edns| edns.max_payload()).clamp(512, LARGEST_DATAGRAM),
            Transport::Tcp => u16::MAX,
        };
        Ok(Self { owner: question.name.clone(), question, host_loopback: None, reply, limit: limit.into() })
    }

    pub(super) fn set_recursion_available(&mut self, offered: bool) {
        self.reply.metadata.recursion_available = offered;
    }

    pub(super) fn fail(mut self, code: ResponseCode) -> Option<Vec<u8>> {
        self.reply.answers.clear();
        self.reply.metadata.response_code = code;
        self.reply.to_vec().ok()
    }

    pub(super) fn no_such_name(mut self, zone: &Name) -> Option<Vec<u8>> {
        self.reply.metadata.response_code = ResponseCode::NXDomain;
        self.finish(zone)
    }

    /// `own_address` is the one that the query was sent to.
    pub(super) fn apex(mut self, zone: &Name, own_address: IpAddr) -> Option<Vec<u8>> {
        if self.asks_for(RecordType::NS) {
            self.add(RData::NS(NS(below(zone, "ns"))));
            self.reply.add_additional(Record::from_rdata(below(zone, "ns"), TTL, own_address.into()));
        }
        if self.asks_for(RecordType::SOA) {
            self.reply.add_answer(start_of_authority(zone));
        }
        self.finish(zone)
    }

    pub(super) fn address(mut self, address: IpAddr, zone: &Name) -> Option<Vec<u8>> {
        self.add_address(address);
        self.finish(zone)
    }

    /// Adds a CNAME, if the service has only host names. Returns its target, if the query wants that one's addresses.
    pub(super) fn follow_alias(&mut self, lookup: &Lookup, tag: Option<&str>) -> Option<Name> {
        let Lookup::Instances(instances) = lookup else { return None };
        let wants_addresses = matches!(self.question.query_type, RecordType::A | RecordType::AAAA);
        let target = instances.tagged(tag).filter(|_| wants_addresses)?.alias()?.clone();
        self.add(RData::CNAME(CNAME(target.clone())));
        self.owner = target.clone();
        Some(target)
    }

    /// The query for the addresses of the last CNAME's target.
    pub(super) fn query_for_target(&self) -> Option<(Vec<u8>, Query)> {
        let question = Query::query(self.owner.clone(), self.question.query_type);
        let (mut query, mut edns) = (Message::new(0, MessageType::Query, OpCode::Query), Edns::new());
        query.metadata.recursion_desired = true;
        edns.set_max_payload(LARGEST_DATAGRAM);
        query.add_query(question.clone()).set_edns(edns);
        Some((query.to_vec().ok()?, question))
    }

    /// Ends with the records of another server's reply to that query. Without one, the client's resolver may go on.
    pub(super) fn resolved(mut self, reply: Option<&[u8]>, zone: &Name) -> Option<Vec<u8>> {
        let kinds = [RecordType::CNAME, self.question.query_type];
        if let Some(reply) = reply.and_then(|reply| Message::from_vec(reply).ok()) {
            self.reply.metadata.truncation = reply.truncation;
            self.reply.add_answers(reply.answers.into_iter().filter(|record| kinds.contains(&record.record_type())));
        }
        self.finish(zone)
    }

    pub(super) fn service(self, lookup: Lookup, tag: Option<&str>, zone: &Name) -> Option<Vec<u8>> {
        let instances = match lookup {
            Lookup::NotLoaded => return self.fail(ResponseCode::ServFail),
            Lookup::Hidden => return self.fail(ResponseCode::Refused),
            Lookup::Unknown => return self.no_such_name(zone),
            Lookup::Instances(instances) => instances,
        };
        match instances.tagged(tag) {
            None => self.no_such_name(zone),
            Some(set) if self.question.query_type == RecordType::SRV => self.locations(set, zone),
            Some(set) => self.addresses(set, zone),
        }
    }

    fn addresses(mut self, set: &InstanceSet, zone: &Name) -> Option<Vec<u8>> {
        let (v4, v6) = set.ips.split_at(set.ips.partition_point(IpAddr::is_ipv4));
        let wanted = match self.question.query_type {
            RecordType::A => v4,
            RecordType::AAAA => v6,
            RecordType::ANY => &set.ips,
            _ => &[],
        };
        for ip in shuffled(wanted).take(self.more_than_fit()) {
            self.add_address(self.as_seen_by_client(*ip));
        }
        if let Some(host) = set.alias() {
            self.add(RData::CNAME(CNAME(host.clone())));
        }
        self.finish(zone)
    }

    fn locations(mut self, set: &InstanceSet, zone: &Name) -> Option<Vec<u8>> {
        let mut glued = HashSet::new();
        for (address, port) in shuffled(&set.locations).take(self.more_than_fit()) {
            let target = match *address {
                Address::Host(ref host) => Name::clone(host),
                Address::Ip(ip) => {
                    let ip = self.as_seen_by_client(ip);
                    let Some(target) = name::of_address(ip, zone) else { continue };
                    if glued.insert(ip) {
                        self.reply.add_additional(Record::from_rdata(target.clone(), TTL, ip.into()));
                    }
                    target
                }
            };
            self.add(RData::SRV(SRV::new(1, 1, *port, target)));
        }
        self.finish(zone)
    }

    fn as_seen_by_client(&self, address: IpAddr) -> IpAddr {
        self.host_loopback.filter(|_| address == Ipv4Addr::LOCALHOST).unwrap_or(address)
    }

    fn asks_for(&self, kind: RecordType) -> bool {
        [kind, RecordType::ANY].contains(&self.question.query_type)
    }

    /// A number of records that certainly does not fit, so that a reply that leaves some out is marked as truncated.
    fn more_than_fit(&self) -> usize {
        self.limit / SMALLEST_RECORD + 1
    }

    fn add_address(&mut self, address: IpAddr) {
        if self.asks_for(if address.is_ipv4() { RecordType::A } else { RecordType::AAAA }) {
            self.add(address.into());
        }
    }

    fn add(&mut self, data: RData) {
        self.reply.add_answer(Record::from_rdata(self.owner.clone(), TTL, data));
    }

    /// Leaves out the additional records if they do not fit, and then answer records, in which case it sets the TC bit.
    pub(super) fn finish(mut self, zone: &Name) -> Option<Vec<u8>> {
        let reply = &mut self.reply;
        reply.metadata.authoritative = true;
        if reply.answers.is_empty() {
            reply.add_authority(start_of_authority(zone));
        }
        loop {
            let packet = reply.to_vec().ok()?;
            if packet.len() <= self.limit {
                return Some(packet);
            } else if !reply.additionals.is_empty() {
                reply.additionals.clear();
            } else if reply.authorities.pop().is_none() {
                let count = reply.answers.len();
                reply.answers.truncate((count * self.limit / packet.len()).min(count.checked_sub(1)?));
                reply.metadata.truncation = true;
            }
        }
    }
}

fn below(zone: &Name, label: &str) -> Name {
    zone.prepend_label(label).unwrap_or_else(|_| zone.clone())
}

fn start_of_authority(zone: &Name) -> Record {
    let data = SOA::new(below(zone, "ns"), below(zone, "hostmaster"), 1, 3600, 600, 86400, TTL);
    Record::from_rdata(zone.clone(), TTL, RData::SOA(data))
}
