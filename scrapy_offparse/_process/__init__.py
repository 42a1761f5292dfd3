"""The process pool.

    reactor (parent/)            pool threads            worker process (worker/)
    -----------------            ------------            ------------------------
    snapshots: current values
    mirrors: changed entries
    client: pack the job   --->  pool: queue, send --->  main: receive
                                                         side: put the values in place
    client: send more      <-->  pool: pass it on  <-->  job: run the callback, under guards
                                                         transaction: what it read and wrote
    commit: check, apply   <---  pool: or retry    <---  spool: its output

All that crosses is defined in wire/. docs/architecture.md gives the reasons.
"""
