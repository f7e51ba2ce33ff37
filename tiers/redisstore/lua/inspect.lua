-- Reads the marker in KEYS[1] together with the clock, whether MSETEX exists and
-- is allowed, and the sections of INFO named in ARGV.
local sections = {}
for i, name in ipairs(ARGV) do
  local section = redis.pcall('INFO', name)
  if type(section) == 'table' then
    return redis.error_reply('NOINFO ' .. section.err)
  end
  sections[i] = section
end
local exists, allowed = pcall(redis.acl_check_cmd, 'MSETEX', '1', KEYS[1], '1')
local now = redis.call('TIME')
return {
  redis.call('GET', KEYS[1]) or '',
  now[1] .. string.format('%03d', math.floor(now[2] / 1000)),
  exists and allowed and 'msetex' or '',
  table.concat(sections),
}
