//! Tests that cross modules, most of them properties that need the crate's internals.

mod axis_kernels;
mod axis_roles;
mod composite_kernels;
mod composites;
mod every_op;
mod graphs;
mod kernels;
mod layers;
mod mapping;
mod products;
mod rounded_plans;
mod rounded_products;
mod statistics;
