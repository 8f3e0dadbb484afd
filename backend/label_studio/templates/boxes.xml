<View>
  <Labels name="label" toName="image">
    $labels
  </Labels>
  <Image name="image" value="$$image" zoom="true" zoomControl="true"/>
  <Rectangle name="box" toName="image" smart="false"/>
  <KeyPoint name="point" toName="image" smart="true" smartOnly="true"/>
</View>
