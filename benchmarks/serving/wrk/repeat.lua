-- Goes round the whole HTTP requests of one file, where each follows a line with its length. They may be binary.
local report = dofile("report.lua")
local requests, sent = {}, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for length in file:lines() do requests[#requests + 1] = file:read(tonumber(length)) end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency) report(summary, latency, 0, 0) end
