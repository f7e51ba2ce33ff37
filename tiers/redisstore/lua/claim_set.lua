-- One key per claim, in KEYS[2..]. ARGV[3..] are pairs that cover them in order:
-- a number of keys, and their TTL in milliseconds. The value is the format version.
local first = 2
for run = 3, #ARGV, 2 do
  local last, ttl = first + ARGV[run] - 1, ARGV[run + 1]
  for i = first, last do
    if not call('SET', KEYS[i], '1', 'NX', 'PX', ttl) then
      refuse(i - 2, call('PTTL', KEYS[i]))
    end
  end
  first = last + 1
end
return refused
