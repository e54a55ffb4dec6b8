// Package panel makes wgft a node of an Xboard panel.
//
//	        GET config, user             Apply
//	panel ---------------------> Link ----------> the daemon
//	      <---------------------  |   <----------
//	        POST push, alive      |     counters, sources
//	                              v
//	          the last good Orders, and usage not yet reported
//
// Two things here are secret. The token travels in the query of every URL, and
// a user's uuid is both login name and password. No error holds either.
package panel
