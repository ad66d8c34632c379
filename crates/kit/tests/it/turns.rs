//! Turns are fair between keys, and no permit is ever lost.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::FutureExt;
use tarpan_kit::{Turn, Turns};

type Waiter<'a> = Pin<Box<dyn Future<Output = Turn<char>> + 'a>>;

fn waiter(turns: &Turns<char>, key: char) -> Waiter<'_> {
    let mut waiter: Waiter<'_> = Box::pin(turns.take(key));
    assert!(waiter.as_mut().now_or_never().is_none(), "{key} did not have to wait");
    waiter
}

/// Lines up the keys, ends `first`, and then ends each turn as soon as it is given.
fn order_of_service(turns: &Turns<char>, first: Turn<char>, keys: &str) -> String {
    let mut line: Vec<_> = keys.chars().map(|key| (key, waiter(turns, key.to_ascii_lowercase()))).collect();
    drop(first);
    let mut served = String::new();
    while let Some(next) = line.iter_mut().position(|(_, waiter)| waiter.as_mut().now_or_never().is_some()) {
        served.push(line.remove(next).0);
    }
    served
}

#[test]
fn keys_go_round_and_each_keeps_its_own_order() {
    let turns = Turns::new(1, 1);
    assert_eq!(order_of_service(&turns, turns.try_take('a').unwrap(), "aAaabBc"), "bcaBAaa");
    assert_eq!(turns.active_keys(), 0);
}

#[test]
fn the_key_that_holds_the_fewest_goes_first() {
    let turns = Turns::new(3, 2);
    let _long = [turns.try_take('a').unwrap(), turns.try_take('x').unwrap()];
    assert_eq!(order_of_service(&turns, turns.try_take('y').unwrap(), "abb"), "bba");
}

#[test]
fn no_key_holds_every_permit() {
    let turns = Turns::new(3, usize::MAX);
    let held: Vec<_> = std::iter::from_fn(|| turns.try_take('a')).take(9).collect();
    assert_eq!(held.len(), 2);
    let _more = waiter(&turns, 'a');
    assert_eq!(turns.waiting(&'a'), 1);
    let _other = turns.try_take('b').unwrap();
    assert!(turns.try_take('c').is_none());
    assert_eq!(turns.active_keys(), 2);
}

#[test]
fn a_dropped_waiter_leaves_the_line_or_passes_its_permit_on() {
    let turns = Turns::new(1, 1);
    let first = turns.try_take('a').unwrap();
    let [early, chosen, last] = ['b', 'c', 'd'].map(|key| waiter(&turns, key));
    drop(early);
    drop(first);
    assert!(turns.try_take('e').is_none());
    drop(chosen);
    assert!(last.now_or_never().is_some());
    assert_eq!(turns.active_keys(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_takers_that_give_up_pass_no_limit_and_lose_no_permit() {
    let turns = Turns::new(3, 2);
    let holding = Arc::new([const { AtomicUsize::new(0) }; 4]);
    let takers = (0..12).map(|number| {
        let (turns, holding, key) = (turns.clone(), Arc::clone(&holding), number % 3);
        tokio::spawn(async move {
            for _ in 0..300 {
                drop(turns.take(key).now_or_never());
                let _turn = turns.take(key).await;
                assert!(holding[key].fetch_add(1, SeqCst) < 2 && holding[3].fetch_add(1, SeqCst) < 3);
                tokio::task::yield_now().await;
                holding[key].fetch_sub(1, SeqCst);
                holding[3].fetch_sub(1, SeqCst);
            }
        })
    });
    futures_util::future::try_join_all(takers).await.unwrap();
    assert_eq!(turns.active_keys(), 0);
    assert!([0, 1, 2].map(|key| turns.try_take(key)).iter().all(Option::is_some));
}
