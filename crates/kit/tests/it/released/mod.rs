//! Code written from the published documentation. It must keep compiling and passing: add to it, and never adapt it.

mod controller;
mod doc_examples;
mod signatures;
