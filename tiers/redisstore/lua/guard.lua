-- Opens every claim script. It answers nil, having written nothing, unless the
-- marker is the one that the client judged its claims by, on the same history.
-- KEYS[1] is the marker and ARGV[1] its expected text. ARGV[2] is the expected
-- line of INFO, or empty where INFO is denied.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
if call('GET', KEYS[1]) ~= ARGV[1] then
  return false
end
if ARGV[2] ~= '' and not string.find(call('INFO', 'replication'), ARGV[2], 1, true) then
  return false
end

-- The reply lists only the claims that did not win, as pairs: the claim's place
-- in the batch, from zero, and the milliseconds that its key has left.
local refused = {}
local function refuse(place, left)
  refused[#refused + 1] = place
  refused[#refused + 1] = left
end
