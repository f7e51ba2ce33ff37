-- Writes ARGV[3] to the marker in KEYS[1] if what was inspected still holds:
-- ARGV[1] is the text then read, empty for none, and ARGV[2] is as in guard.lua.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
  return 0
end
if ARGV[2] ~= '' and not string.find(redis.call('INFO', 'replication'), ARGV[2], 1, true) then
  return 0
end
redis.call('SET', KEYS[1], ARGV[3])
return 1
