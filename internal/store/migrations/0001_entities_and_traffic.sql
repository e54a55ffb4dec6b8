-- SQLite and PostgreSQL both run every migration. Never edit one that was released.

-- +goose Up
CREATE TABLE entities (
    kind     TEXT   NOT NULL,
    name     TEXT   NOT NULL,
    position BIGINT NOT NULL,
    body     TEXT   NOT NULL,
    PRIMARY KEY (kind, name)
);

-- Payload by account and hour, in Unix seconds. Old hours are folded into the
-- first hour of their day.
CREATE TABLE traffic (
    hour       BIGINT NOT NULL,
    kind       TEXT   NOT NULL,
    name       TEXT   NOT NULL,
    bytes_up   BIGINT NOT NULL,
    bytes_down BIGINT NOT NULL,
    PRIMARY KEY (hour, kind, name)
);
CREATE INDEX traffic_unfolded ON traffic (hour) WHERE hour % 86400 <> 0;

-- The last batch of traffic that each run of a daemon wrote.
CREATE TABLE writers (
    id         TEXT   NOT NULL PRIMARY KEY,
    batch      BIGINT NOT NULL,
    written_at BIGINT NOT NULL
);
